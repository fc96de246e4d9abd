"""The project file: its values, its settings, and whose name it has."""
