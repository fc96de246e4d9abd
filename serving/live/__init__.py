"""The live state on disk, and erasing users from it and from every version."""
