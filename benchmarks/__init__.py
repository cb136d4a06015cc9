"""The benchmarks that produce the numbers in `docs/results.md`."""
