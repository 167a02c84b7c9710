"""What a server needs for the turns that front ends start."""
