"""Tokens and error rates."""
