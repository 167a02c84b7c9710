"""What one runtime keeps for all its agents."""
