"""What a script can ask of the host: models, tools, questions, and the delivery of events."""
