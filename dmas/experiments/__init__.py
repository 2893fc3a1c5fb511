"""Scenarios, sweeps, evaluation and benchmarks."""
