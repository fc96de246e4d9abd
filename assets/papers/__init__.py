"""Reruns the two papers' experiments, and sets what comes out beside what they published."""
