"""Differential tests: every estimator and solver against plain references, on seeded hard tables.

`scripts/differential --help` describes the long run; `tests/test_differential.py` is the quick one.
"""
