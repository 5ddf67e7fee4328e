"""How each kind of net is trained where the config is silent. That follows from the data, never from the machine."""
