"""Full-text search in every script, for memory and anything else that ranks texts."""
