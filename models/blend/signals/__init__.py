"""The blend's signals. To add one, write its class here and declare it in `declarations.py`."""
