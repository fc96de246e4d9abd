# Last.FM listeners and artists (HetRec 2011), with a Satori knowledge graph. For non-commercial use.
name: lastfm
source: lastfm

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
