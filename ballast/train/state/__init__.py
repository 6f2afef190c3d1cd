"""What a run stores: its state, checkpoints, restore points, incidents and experiment folder."""
