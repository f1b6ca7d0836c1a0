"""The `warmfront` command."""

from serve.cli.main import main

__all__ = ["main"]
