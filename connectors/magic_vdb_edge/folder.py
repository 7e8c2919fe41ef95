"""A store on disk. Each collection is a folder in it: a shard as the engine writes one, and our notes beside that."""

import json
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar
from uuid import uuid4

import qdrant_edge as edge
from filelock import FileLock, Timeout

from magic_vdb.errors import SettingsError

_CONFIG, _NOTES = "edge_config.json", "magic_vdb.json"
_LOCK_SECONDS = 10


class Shard:
    """One collection. Threads take turns with it, as a change of its settings closes it for a moment."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock = path, threading.RLock()
        self.unindexed = 0
        """How many points have changed since it was last optimized."""
        self._engine: edge.EdgeShard | None = None

    @property
    def config(self) -> dict[str, Any]:
        """The engine's own. A collection without vectors has none."""
        return _read(self.path / _CONFIG)

    @property
    def notes(self) -> dict[str, Any]:
        return _read(self.path / _NOTES)

    def note(self, changes: Mapping[str, str | None]) -> None:
        with self.lock:
            _write(
                self.path / _NOTES, {key: text for key, text in {**self.notes, **changes}.items() if text is not None}
            )

    @contextmanager
    def engine(self) -> Iterator[edge.EdgeShard]:
        with self.lock:
            self._engine = self._engine or edge.EdgeShard.load(str(self.path))
            yield self._engine

    def update(self, operation: edge.UpdateOperation, points: int) -> None:
        with self.engine() as engine:
            engine.update(operation)
            self.unindexed += points

    def configure(self, changes: Mapping[str, Mapping[str, Any]]) -> None:
        """Change some vectors' settings, for which the engine has no call."""
        with self.lock:
            wanted = self.config
            for name, settings in changes.items():
                wanted["vectors"][name] = {
                    k: v for k, v in {**wanted["vectors"][name], **settings}.items() if v is not None
                }
            if wanted != self.config:
                self.close()
                _write(self.path / _CONFIG, wanted)
                self.unindexed += 1

    def optimize(self) -> None:
        """Build the graphs and codes, and free what was deleted. Nothing does that in the background."""
        with self.lock:
            if self.unindexed:
                with self.engine() as engine:
                    engine.optimize()
                self.unindexed = 0

    def close(self) -> None:
        with self.lock:
            if self._engine:
                self._engine.close()
            self._engine = None


class Folder:
    """One process has it open at a time, and its users in that process share it."""

    _open: ClassVar[dict[Path, "Folder"]] = {}
    _lock: ClassVar[Any] = threading.RLock()

    def __init__(self, path: Path) -> None:
        self._path, self._users, self._shards = path, 0, dict[str, Shard]()
        self._file_lock = FileLock(path / ".lock", _LOCK_SECONDS, thread_local=False)
        try:
            self._file_lock.acquire()
        except Timeout:
            raise SettingsError(f"another process has {path} open: wait for it, or use a Qdrant server") from None
        for left in path.glob(".magic_vdb_*"):  # By a process that was killed while it made or dropped a collection.
            shutil.rmtree(left)

    @classmethod
    def open(cls, location: str) -> "Folder":
        path = Path(location).resolve()
        if path.is_file() or (path / _CONFIG).exists() or (path / "meta.json").exists():
            kind = (
                "a file" if path.is_file() else "a store of `qdrant:`" if (path / "meta.json").exists() else "a shard"
            )
            raise SettingsError(f"{location} is {kind}, and `qdrant-edge:` takes a folder that holds shards")
        with cls._lock:
            path.mkdir(parents=True, exist_ok=True)
            folder = cls._open[path] = cls._open.get(path) or cls(path)
            folder._users += 1
            return folder

    def close(self) -> None:
        with self._lock, ExitStack() as afterwards:
            self._users -= 1
            shards = list(self._shards.values())
            if not self._users:
                del self._open[self._path]
                for close in (self._file_lock.release, *(shard.close for shard in shards)):
                    afterwards.callback(close)
            for shard in shards:
                shard.optimize()

    def names(self) -> list[str]:
        return sorted(
            path.name for path in self._path.iterdir() if not path.name.startswith(".") and _is_collection(path)
        )

    def shard(self, name: str) -> Shard | None:
        return self._shards.setdefault(name, Shard(path)) if _is_collection(path := self._place(name)) else None

    def create(self, name: str, fill: Callable[[Shard], None]) -> bool:
        """It is made under another name, and so appears whole or not at all."""
        with self._lock:
            if (path := self._place(name)).exists():
                if not _is_collection(path):
                    raise SettingsError(f"{path} exists, and is no collection")
                return False
            (draft := Shard(self._spare())).path.mkdir()
            try:
                fill(draft)
            finally:
                draft.close()
            draft.path.rename(path)
            return True

    def drop(self, name: str) -> None:
        with self._lock:
            if shard := self.shard(name):
                with shard.lock:
                    self._shards.pop(name).close()
                    shutil.rmtree(shard.path.rename(self._spare()))

    def _place(self, name: str) -> Path:
        if not name or name.startswith(".") or set(name) & set("/\\:\0"):
            raise SettingsError(f"a collection's name is that of a folder, with no dot first; got {name!r}")
        return self._path / name

    def _spare(self) -> Path:
        return self._path / f".magic_vdb_{uuid4().hex}"


def _is_collection(path: Path) -> bool:
    return (path / _CONFIG).exists() or (path / _NOTES).exists()


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}


def _write(path: Path, content: Mapping[str, Any]) -> None:
    (draft := path.with_suffix(".part")).write_text(json.dumps(content, indent=2))
    draft.replace(path)
