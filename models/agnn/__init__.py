"""AGNN: attribute graph neural networks for the strict cold start. Start at `model.py`."""
