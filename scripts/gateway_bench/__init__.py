"""The parts of bench_gateway.py. soak.py and two_nodes.py share `rig` and `questions`."""
