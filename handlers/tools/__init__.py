"""Tools: their schemas, the one path that every call takes, and their results."""
