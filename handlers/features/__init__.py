"""What agents can be given beyond a model and tools. The engine names none of these."""
