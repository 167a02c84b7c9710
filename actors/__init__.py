"""The agent actor, and what stands behind it: turns, the journal, stores and supervision."""
