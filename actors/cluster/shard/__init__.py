"""What runs in a Ray actor."""
