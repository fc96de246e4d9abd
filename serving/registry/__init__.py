"""Versions in MLflow: their runs, bundles, aliases and retention."""
