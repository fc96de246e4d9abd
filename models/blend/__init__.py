"""The blend: cheap signals and the other models retrieve, and boosted trees rank. Start at `model.py`."""
