"""Training of the OWIS networks."""
