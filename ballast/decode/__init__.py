"""Decodes with a trained model, scores the hypotheses, and writes RESULTS."""
