"""The tabular baselines that the two papers compare against, or propose next."""
