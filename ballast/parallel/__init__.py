"""Several worker processes, and the averaging of their models."""
