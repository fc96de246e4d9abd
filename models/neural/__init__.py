"""What all networks share: one training loop, sampling, checkpoints, devices and process groups."""
