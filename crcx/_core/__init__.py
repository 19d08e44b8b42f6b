"""What every layer stands on: input checks, rows, the contract of a loss, the solver and the curve."""
