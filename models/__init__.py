"""Models and their one training loop."""
