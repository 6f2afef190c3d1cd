"""Optimisation: the objective, the optimizer, its parameter groups and their schedules."""
