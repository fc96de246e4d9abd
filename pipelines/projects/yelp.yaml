# Yelp ratings among users and businesses with at least 20 each. Download the files by hand and pass --data.
name: yelp
source: yelp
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
items:
  path: items.parquet
  id: item
  name: name
  attributes: [city, state]
  lists: {categories: "|"}
