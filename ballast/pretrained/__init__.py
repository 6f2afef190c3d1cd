"""Brings published models from Hugging Face's format into Ballast's, and back."""
