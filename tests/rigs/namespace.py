"""A network namespace with only a loopback, for servers that listen on every interface."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def confined(*command):
    user = ["--map-root-user"] if os.geteuid() else []
    return ["env", "unshare", "--net", *user, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command]


def require():
    if (tried := subprocess.run(confined("true"), capture_output=True, text=True)).returncode:
        pytest.skip(f"no network namespace can be made here: {tried.stderr.strip()}")
