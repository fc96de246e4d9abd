"""From raw files to typed tables, splits, graphs and integer-coded data sets."""
