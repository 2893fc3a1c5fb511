"""Agents described in CSV files, and the specialists of the default world."""
