"""The parts of the soak test: its agents, their users, a faulty provider, and what is measured."""
