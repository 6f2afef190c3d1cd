"""Stage 2's features: their extraction, their tables, their statistics and their index."""
