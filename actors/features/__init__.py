"""The features that need the store or other agents. The engine names none of these."""
