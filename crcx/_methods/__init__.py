"""The public calls, each with any result that is its own."""
