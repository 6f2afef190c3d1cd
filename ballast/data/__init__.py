"""Corpora, Kaldi data directories, features and batches."""
