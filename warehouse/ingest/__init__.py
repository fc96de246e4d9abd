"""From cells to clean tables, by the rules in docs/files.md. A request's rows pass through here too."""
