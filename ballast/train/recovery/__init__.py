"""The trainer's answers to trouble: rollbacks, checks of each average, diagnosis and replay."""
