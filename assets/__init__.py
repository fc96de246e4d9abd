"""The project file, and the Dagster assets and checks built from it."""
