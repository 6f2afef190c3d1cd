"""The healthy runs of bench/harmless.py, and the means to train them."""
