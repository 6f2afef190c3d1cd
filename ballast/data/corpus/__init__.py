"""Reads, checks and writes corpora as Kaldi data directories."""
