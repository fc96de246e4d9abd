"""From the bytes of one file to cells of text: archives, formats, headers and nested fields."""
