"""A package, so that the shared server stops before the other suites start theirs."""
