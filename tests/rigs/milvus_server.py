"""The real Milvus 2.3.5 server. It listens on every interface, so it gets a network namespace with only a loopback.

Clients reach it through a Unix socket, as files cross namespaces.
"""

import asyncio
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.rigs import namespace

_QUICK = {
    "PROXY_TIMETICKINTERVAL": "20",
    **{
        f"QUERYCOORD_{check}INTERVAL": "80"
        for check in ("CHECK", "DISTPULL", "CHECKSEGMENT", "CHECKCHANNEL", "COLLECTIONOBSERVER")
    },
}
"""A strong read waits for the next tick, and a load for several checks."""


class Server:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.socket = self.folder / "milvus.sock"
        self.uri = f"unix:{self.socket}"

    def start(self):
        command = namespace.confined(sys.executable, "-m", __name__, self.folder)
        self.process = subprocess.Popen(command, cwd=namespace.ROOT, stdin=subprocess.PIPE, start_new_session=True)
        while not self.socket.exists():
            assert self.process.poll() is None, f"Milvus did not start: see {self.folder}/logs"
            time.sleep(0.1)

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        self.socket.unlink()


async def _inside(folder):
    from milvus import MilvusServer

    server = MilvusServer()
    server.set_base_dir(folder)
    os.environ.update(_QUICK)
    server.start()

    async def copy(reader, writer):
        try:
            while data := await reader.read(2**20):
                writer.write(data)
                await writer.drain()
        finally:
            writer.close()

    async def relay(reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server.listen_port)
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer), return_exceptions=True)

    await asyncio.start_unix_server(relay, f"{folder}/milvus.sock")
    await asyncio.to_thread(sys.stdin.read)  # It ends with the tests, even killed ones.
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    asyncio.run(_inside(sys.argv[1]))
