"""The base of every settings model."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from magic_vdb.errors import SettingsError


class Settings(BaseModel):
    """A frozen pydantic model that refuses unknown or bad values with a `SettingsError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise SettingsError("; ".join(map(_worded, error.errors()))) from None


def _worded(fault: Any) -> str:
    message = fault["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, fault['loc']))}: {message}, got {fault['input']!r:.80}" if fault["loc"] else message
