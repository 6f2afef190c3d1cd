"""Finds the utterances that would harm training, and says why."""
