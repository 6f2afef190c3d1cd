"""From a trained model to words, and from words to RESULTS."""
