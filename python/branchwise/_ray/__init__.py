"""Experiments and benchmarks on a Ray cluster."""
