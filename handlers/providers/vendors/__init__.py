"""What each prefix of a model string stands for: an address, credentials and a wire format."""
