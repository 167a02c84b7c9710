"""What the server speaks: its own JSON API, Chat Completions and AG-UI."""
