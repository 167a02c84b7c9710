"""The full chat in a terminal, on prompt_toolkit and Rich. It needs the `terminal` extra."""
