"""Exact sums of losses, from rows wherever they live, and the least threshold within a budget."""
