"""Watching labelled samples after deployment, for evidence that a promise has broken."""
