"""What describes users and items, as graphs: attributes, knowledge, topics and proximity pools."""
