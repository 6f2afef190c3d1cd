"""Decoding with a language model through a k2 graph: building the graph, and searching it."""
