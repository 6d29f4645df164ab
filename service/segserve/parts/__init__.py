"""Reads the parts network: articulated objects, their doors and drawers, and handles."""
