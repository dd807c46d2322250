"""Plain functions on NumPy arrays, whose rows are samples."""
