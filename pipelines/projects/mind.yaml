# MIND news clicks (Microsoft), for research. Download the files by hand and pass --data.
# To link the titles to Wikidata: --set linking.wikidata=FOLDER
name: mind
source: mind

interactions:
  path: interactions.parquet
  user: user
  item: item
  time: time
items:
  path: items.parquet
  id: item
  name: title
  attributes: [category, subcategory]
  text: [title]
impressions:
  path: impressions.parquet

split: {kind: time, test: 1d}
