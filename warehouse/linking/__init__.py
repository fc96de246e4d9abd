"""Entity linking: from items' text to Wikidata. Start at `items.py`."""
