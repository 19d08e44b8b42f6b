"""From users' objects to checked arrays. It knows nothing of any loss."""
