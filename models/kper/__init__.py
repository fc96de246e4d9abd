"""KPER: knowledge-enhanced recommendation with personalized feature referencing. Start at `model.py`."""
