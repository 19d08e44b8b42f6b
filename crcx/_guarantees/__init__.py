"""Each guarantee knows its test and its promise, and nothing of scores."""
