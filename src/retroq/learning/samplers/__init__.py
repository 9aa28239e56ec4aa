"""Where transitions come from.

A *world* answers `step` and `begin`. A *stream* decides which pairs to ask it about, and hands
the loop one transition at each `draw`. A `Sampler` owns a stream and whatever it needs in Python.
"""
