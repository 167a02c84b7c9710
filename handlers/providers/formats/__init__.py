"""The wire formats. Each is imported when a model first needs it."""
