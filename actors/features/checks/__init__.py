"""Looking at a store without touching it, and finding the work in it that new code could not continue."""
