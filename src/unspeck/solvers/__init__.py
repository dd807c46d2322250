"""Iterative methods in NumPy: one loop, and one file of updates for each method."""
