"""Writes trained models in formats that run without Ballast."""
