"""Nanopore basecalling: reads, their files and their simulation, chunks to train on, and calls."""
