"""A file for each method. Any `Method` that is defined in this folder can be chosen by its name."""

import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

from magic_vdb.compression.method import Method
from magic_vdb.errors import SettingsError


@cache
def by_name() -> dict[str, type[Method]]:
    modules = (import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
    kinds = (value for module in modules for value in vars(module).values() if isinstance(value, type))
    named = {kind.model_fields["name"].default: kind for kind in kinds if issubclass(kind, Method) and kind != Method}
    return dict(sorted(named.items()))


def chosen(given: Any) -> Any:
    """A method from its stored settings, from its name, or from NAME:VARIANT, as in "rows:columns"."""
    if isinstance(given, Method) and by_name().get(given.name) is not type(given):
        raise SettingsError(f"{type(given).__name__} is not in {__name__}, so no other client could find it by name")
    if not isinstance(given, str | Mapping):
        return given
    name, _, variant = str(given if isinstance(given, str) else given.get("name")).partition(":")
    if (kind := by_name().get(name)) is None:
        raise SettingsError(f"method must be one of {list(by_name())}, not {name!r}")
    if variant and kind.variant is None:
        raise SettingsError(f"{name} has no variants")
    return kind(**given if isinstance(given, Mapping) else {str(kind.variant): variant} if variant else {})
