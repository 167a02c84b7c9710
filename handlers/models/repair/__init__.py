"""Finding a prompt that a provider takes, after it has refused one."""
