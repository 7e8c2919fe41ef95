"""What a client has done, for its owner's metrics."""

import threading
from dataclasses import dataclass

_lock = threading.Lock()


@dataclass
class Counters:
    pages_compressed: int = 0
    searches: int = 0
    """Of compressed collections."""
    searches_fell_back: int = 0
    """Those of them that went straight to the originals."""

    def add(self, counter: str, amount: int = 1) -> None:
        with _lock:
            setattr(self, counter, getattr(self, counter) + amount)
