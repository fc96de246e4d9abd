# A synthetic homeware shop, generated on the spot. Its figures show the pipeline at work, not real-world accuracy.
name: demo
source: demo

interactions:
  path: orders/*.csv
  user: customer_id
  item: sku
  time: ordered_at
users:
  path: customers.csv
  id: customer_id
  attributes: [country, plan]
  numbers: [age]
items:
  path: catalogue.csv
  id: sku
  name: title
  attributes: [brand, category]
  numbers: [price]
  lists: {tags: "|"}
  text: [title]
knowledge:
  path: graph.csv
