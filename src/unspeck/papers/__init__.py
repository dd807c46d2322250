"""Published experiments: their data, their protocols and their printed figures."""
