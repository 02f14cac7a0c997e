"""Evaluates a PyTensor graph at compiled speed, without compiling it."""
