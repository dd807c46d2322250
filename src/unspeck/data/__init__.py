"""Sources, scaling, tiles and repair, on NumPy alone."""
