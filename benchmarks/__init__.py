"""Programs that measure Tandem. docs/benchmarks.md has their methods and results."""
