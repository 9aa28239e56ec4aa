"""Files in and out: models, logs and policies, and saved runs."""
