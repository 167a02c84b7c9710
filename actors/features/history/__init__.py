"""Reading part of a conversation: a page, a span of time, or the messages that match a query."""
