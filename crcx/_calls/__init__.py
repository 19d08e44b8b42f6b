"""The entry points. Each checks its arguments and sets out on the road."""
