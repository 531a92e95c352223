"""Measures compiler options on this machine, and keeps those that win."""
