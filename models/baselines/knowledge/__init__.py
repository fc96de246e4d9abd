"""The ranking baselines that read the knowledge graph."""
