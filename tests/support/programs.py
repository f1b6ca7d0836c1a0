"""Programs from the system's packages that some tests need."""

import os
import shutil

import pytest


def program(name, package=None):
    """Its path. Without it the test is skipped, except in CI, where a skip would go unnoticed."""
    if path := shutil.which(name):
        return path
    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return stop(f"{name} is not on PATH; install the package {package or name}")
