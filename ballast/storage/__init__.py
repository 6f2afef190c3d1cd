"""Files that Ballast stores: atomic writes, format versions, tensors, event logs and locks."""
