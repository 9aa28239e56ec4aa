"""The tabular methods that the two papers compare against, or propose next."""
