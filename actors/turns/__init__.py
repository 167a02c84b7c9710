"""Running an agent's turns: the driver takes them in order, a turn runs scripts, and a script asks for effects."""
