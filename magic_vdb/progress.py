"""How long work reports where it is."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Takes the name of a step, how much of it is done, and how much there is in all."""


def silently(step: str, done: int, total: int | None) -> None:
    pass
