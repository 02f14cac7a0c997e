"""Numbers in, predictions out."""
