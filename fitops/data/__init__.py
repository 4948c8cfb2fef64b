"""What comes in: the input gate, and the batches that it produces."""
