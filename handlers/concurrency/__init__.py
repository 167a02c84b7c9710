"""Waiting and handing work between the runtime's loop, other loops and threads."""
