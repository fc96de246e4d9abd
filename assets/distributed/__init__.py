"""Training one network in several processes, on one machine or on many that share a home."""
