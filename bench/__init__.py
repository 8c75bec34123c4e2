"""`make bench`: every figure in docs/benchmarks.md."""
