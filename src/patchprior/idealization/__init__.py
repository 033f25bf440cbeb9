"""Idealization: the solver, its constraints and its metrics."""
