"""Masks as low-resolution logits, and their conversion to the formats of the API."""
