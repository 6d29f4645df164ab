"""Each module is a command: `python -m benchmarks.speed --help`. docs/benchmarks.md has the results."""
