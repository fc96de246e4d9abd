"""What lies in the home: snapshots, their formats and migrations, and the erased."""
