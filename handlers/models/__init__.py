"""Model calls: the prompt, the back end that answers it, and the reply as it arrives."""
