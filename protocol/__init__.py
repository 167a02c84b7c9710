"""Messages, events and errors: the plain data that every other layer shares."""
