"""softcann's benchmarks. docs/performance.md gives the method."""
