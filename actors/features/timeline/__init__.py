"""What an agent has done and how it is built, worked out when somebody asks."""
