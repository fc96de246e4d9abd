"""Metrics, slices, significance, the gate and plots."""
