"""The functions that users call. Each loads, trains, evaluates and saves, in that order."""
