# FilmTrust ratings and trust links (Guo, Zhang and Yorke-Smith). Download the files by hand and pass --data.
name: filmtrust
source: filmtrust
task: rating

interactions:
  path: interactions.parquet
  user: user
  item: item
  rating: rating
users:
  path: users.parquet
  id: user
  lists: {friends: "|"}
