"""The journal: records, the conversation that they add up to, and their way to and from a store."""
