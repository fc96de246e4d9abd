# Dianping-Food diners and restaurants, with their knowledge graph. Download the files by hand and pass --data.
name: dianping
source: dianping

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
