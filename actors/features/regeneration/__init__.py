"""Answering again on a new branch, without doing again what the old answer did."""
