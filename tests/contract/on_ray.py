"""Run inside a loopback-only namespace by test_faults.py, as Ray listens on every interface."""

import os
import tempfile
from contextlib import ExitStack

import psutil
import ray

from magic_vdb import Migration
from tests.contract.sites import Qdrant
from tests.rigs import qdrant as rig

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
    cluster = ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=f"{folder}/ray")
    address = stack.enter_context(rig.serve(engine := rig.Engine(folder)))
    site, killed = Qdrant(address), []
    pages = site.filled(site.stock, 200)

    def kill_a_worker(method, name):
        if method == "update_vectors" and not killed:
            family = psutil.Process().children(recursive=True)
            killed.append(next(child for child in family if "ray::_fill" in " ".join(child.cmdline())))
            killed[0].kill()

    engine.before = kill_a_worker
    with Migration(f"qdrant:http://127.0.0.1:{address['port']}", site.name) as migration:
        report = migration.migrate(ray=cluster.address_info["address"])
    ray.shutdown()
    assert killed
    assert (report.pages, report.repaired) == (200, [])
    site.assert_holds(pages)
    engine.close()
