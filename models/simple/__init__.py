"""Models with a closed form."""
