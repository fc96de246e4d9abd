"""`thawline init`: guesses a project file from the data files."""
