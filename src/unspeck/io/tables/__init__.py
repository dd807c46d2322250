"""Tables, in files and in memory, as blocks of numbers."""
