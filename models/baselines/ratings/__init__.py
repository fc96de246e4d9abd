"""The rating baselines that the AGNN paper compares itself with."""
