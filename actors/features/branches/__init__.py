"""What is done to a whole conversation: fork, rewind, export, import and delete. It is imported on use."""
