"""What the scenarios are built from."""
