"""Decoders, one in each file. base.py has the contract, and finds them."""
