"""Importing past impressions and their outcomes.

An import cannot be undone, so it works in steps that only read, each leaving a DuckDB table for the next, and
sends nothing unless all pass: `rows`, `impressions`, `attributes`, `earlier` imports, and the `plan`.
"""
