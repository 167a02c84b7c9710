"""Memory that outlives a conversation: rows in the store, and an index of them in this process."""
