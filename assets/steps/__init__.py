"""What each asset does, as plain functions that write a snapshot."""
