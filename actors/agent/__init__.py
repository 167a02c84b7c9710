"""The agent actor: its messages, its phases, and the callers who wait on it."""
