# Any data set in RecBole's atomic files: pass its folder as --data.
# If its log has timestamps, --set interactions.time=time splits by them.
name: recbole
source: recbole

interactions:
  path: interactions.parquet
  user: user
  item: item
  rating: rating  # 1 throughout if the log has none
users:
  path: users.parquet
  id: user
  lists: {features: "|"}
items:
  path: items.parquet
  id: item
  lists: {features: "|"}
knowledge:
  path: knowledge.parquet
  links: {path: links.parquet}
