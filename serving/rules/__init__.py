"""Business rules. The command line, Python, the batch and HTTP all get their lists through them."""
