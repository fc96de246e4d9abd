"""From text IDs to the integers that models see."""
