"""Patch recurrence within an image (Zontak and Irani, "Internal Statistics of a Single Natural Image")."""
