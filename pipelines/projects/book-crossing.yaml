# Book-Crossing readers and books, known by their ISBNs, with a Satori knowledge graph.
name: book-crossing
source: book-crossing

interactions:
  path: interactions.parquet
  user: user
  item: item
items:
  path: items.parquet
  id: item
knowledge:
  path: knowledge.parquet
  links: {path: links.parquet}
