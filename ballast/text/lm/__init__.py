"""N-gram language models: estimating and mixing them, ARPA files, and perplexity."""
