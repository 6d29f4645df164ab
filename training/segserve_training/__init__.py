"""Pseudo annotations, training and evaluation."""
