"""The commands, in four groups: training, answering, serving live and managing."""
