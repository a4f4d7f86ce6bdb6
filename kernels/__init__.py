"""Arithmetic: stages written once in Triton, and the loops that run them on each device."""
