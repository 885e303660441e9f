"""Windows, codebook and roles: arrays in, arrays out. `Power` is the public part."""
