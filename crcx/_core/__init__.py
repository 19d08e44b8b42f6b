"""Input checks, step losses, the curve, the base of every loss, and the solver."""
