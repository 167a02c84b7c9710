"""One turn while it runs: its scripts, their effects, its questions, and how it stops."""
