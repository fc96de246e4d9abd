"""The models that the two papers compare themselves with. A run fits one only when it is named."""
