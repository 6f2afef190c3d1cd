"""Turns features into training batches: their order, their padding and their augmentation."""
