"""Which runtime works on a conversation, when several share a store."""
