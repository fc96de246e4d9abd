# MovieLens 100K ratings (GroupLens), with the AGNN authors' film credits. For research; not to be redistributed.
name: ml-100k
source: ml-100k
task: rating

interactions:
  path: interactions.parquet
  user: user
  item: item
  rating: rating
users:
  path: users.parquet
  id: user
  attributes: [gender, occupation]
  numbers: [age]
items:
  path: items.parquet
  id: item
  name: title
  numbers: [year]
  lists: {genres: "|", directors: "|", writers: "|", stars: "|", countries: "|"}
