"""Where transitions come from.

*Dynamics* answer `step` and `begin`. A *stream* decides which pairs to ask them about, and hands
the loop one transition at each `draw`. A `Sampler` owns a stream and whatever it needs in Python.
"""
