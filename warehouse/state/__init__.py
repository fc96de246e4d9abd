"""The live state in memory: histories, profiles and the catalogue."""
