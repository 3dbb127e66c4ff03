"""Networks. Each takes frames as the model files do: batch x height x width x 3, 0 to 255, uint8 or float."""
