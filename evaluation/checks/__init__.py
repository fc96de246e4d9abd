"""Data checks. A damaged export makes every model look equally bad, so data is judged first."""
