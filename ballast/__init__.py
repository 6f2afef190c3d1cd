"""Ballast: a Kaldi-style recipe toolkit for CTC training that finishes."""

__version__ = "0.1.0"
