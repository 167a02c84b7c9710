"""A runtime as a whole: who is in it, and how busy it is."""
