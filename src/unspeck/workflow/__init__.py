"""Whole jobs: arrays and files in, cleaned arrays, files and a report out."""
