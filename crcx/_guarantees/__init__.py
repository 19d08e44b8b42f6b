"""From steps to a threshold. Each guarantee holds its algorithm, its promise and its concerns."""
