"""The public Tensor, and the operators as array functions."""
