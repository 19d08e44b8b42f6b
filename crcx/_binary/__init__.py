"""Yes-or-no decisions on one score a case: positive, negative, or sent to review."""
