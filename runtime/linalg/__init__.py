"""Products and solvers."""
