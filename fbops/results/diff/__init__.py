"""Compares two stored runs. What needs a replay is in `fbops.pipeline.regression`."""
