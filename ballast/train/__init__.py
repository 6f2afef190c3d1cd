"""The one trainer: its loop, phases, schedule and checkpoints."""
