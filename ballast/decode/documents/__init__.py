"""Aligns a long recording with a document, of which either may have passages that the other lacks."""
