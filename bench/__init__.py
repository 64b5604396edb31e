"""Benchmarks. `make bench ONLY=name` runs one."""
