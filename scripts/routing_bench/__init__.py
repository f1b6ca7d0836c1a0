"""The simulation behind bench_routing.py."""
