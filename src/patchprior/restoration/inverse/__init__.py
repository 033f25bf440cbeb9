"""Linear inverse problems: measurement operators, and the plug-and-play solver."""
