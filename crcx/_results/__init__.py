"""What calibration returns, with its report, its evaluation and its saved form."""
