"""Times Precast beside PyTorch and CuPy. See docs/benchmarks.md."""
