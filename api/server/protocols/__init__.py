"""What the server speaks: its own JSON API, Chat Completions, AG-UI and the UI stream of Vercel's AI SDK."""
