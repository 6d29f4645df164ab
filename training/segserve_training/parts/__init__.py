"""Trains and evaluates the network that finds doors and drawers."""
