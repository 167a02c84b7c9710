"""What a conversation is made of: content, messages, their order, and state."""
