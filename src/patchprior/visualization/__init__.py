"""Plots, HTML reports and the explorer."""
