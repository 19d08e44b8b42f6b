"""The entry points: `calibrate` and its siblings."""
