"""From a table's cells of text to values: numbers, times and conditions."""
