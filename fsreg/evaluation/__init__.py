"""Scores, and their figures and tables."""
