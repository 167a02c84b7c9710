"""The host's side of code that is not Greenroom's own: a user's script, or code that a model wrote."""
