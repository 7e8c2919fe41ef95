"""The `magic-vdb` command."""

from magic_vdb.cli.app import app

__all__ = ["app"]
