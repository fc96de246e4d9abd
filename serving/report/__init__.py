"""One page on how the live model is doing, for a reader who is no engineer."""
