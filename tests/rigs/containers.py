"""Real servers: those that the environment names, or else containers of the images in docker-compose.yml."""

import os
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

SERVICES = yaml.safe_load((Path(__file__).parents[2] / "docker-compose.yml").read_text())["services"]
VARIABLES = {"qdrant": "MAGIC_VDB_TEST_QDRANT", "milvus": "MAGIC_VDB_TEST_MILVUS"}
PORTS = {"qdrant": (6333, 6333, "readyz"), "milvus": (19530, 9091, "healthz")}
"""For clients, and for the health check, with its path."""


@contextmanager
def url_of(service):
    if url := os.environ.get(VARIABLES[service]):
        yield url
        return
    import docker
    from testcontainers.core.container import DockerContainer

    try:
        docker.from_env().ping()
    except docker.errors.DockerException:
        pytest.skip(f"there is no Docker engine, and {VARIABLES[service]} names no server")
    declared, (port, health_port, path) = SERVICES[service], PORTS[service]
    container = DockerContainer(
        declared["image"],
        command=declared.get("command"),
        env=declared.get("environment"),
        security_opt=declared.get("security_opt"),
    )
    for inside in {port, health_port}:
        container.with_bind_ports(inside, ("127.0.0.1", None))
    with container:
        _wait_for(f"http://127.0.0.1:{container.get_exposed_port(health_port)}/{path}")
        yield f"http://127.0.0.1:{container.get_exposed_port(port)}"


def _wait_for(url, seconds=180):
    deadline = time.monotonic() + seconds
    while True:
        try:
            return urllib.request.urlopen(url, timeout=5).close()
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)
