"""Every error that magic-vdb raises."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class MagicError(Exception):
    """The base of all our errors."""


class PageError(MagicError, ValueError):
    """A page or a query cannot be used. `subject` says which one, and `cause` why."""

    def __init__(self, subject: str, cause: str) -> None:
        super().__init__(subject, cause)
        self.subject = subject
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.subject} {self.cause}"


class SettingsError(MagicError, ValueError):
    """An option is out of range, or does not suit the collection."""


class FileError(MagicError, ValueError):
    """A file cannot be used. The message names it, and the cause."""


class CalibrationError(MagicError, ValueError):
    """A calibration cannot be built from this input, or read from this file."""


class ManifestError(MagicError, ValueError):
    """What a collection says about itself cannot be read, or conflicts with the client."""


class StaleFacetsError(MagicError):
    """The originals were changed, but the facets of the pages in `ids` could not follow."""

    def __init__(self, ids: Sequence[object], cause: str) -> None:
        super().__init__(ids, cause)
        self.ids = list(ids)
        self.cause = cause

    def __str__(self) -> str:
        return (
            f"the originals were changed but not the facets of the pages {self.ids!r:.200} ({self.cause}), and any "
            "later part of the call was not run: `magic-vdb verify --repair` mends the facets"
        )


class MigrationError(MagicError, ValueError):
    """A command cannot go on from the state that the collection is in."""


class VerificationError(MigrationError):
    """Verifying found something that blocks the next step. `report` is the `Verification`."""

    def __init__(self, collection: str, outcome: str, report: Any) -> None:
        super().__init__(collection, outcome, report)
        self.report = report

    def __str__(self) -> str:
        return f"{self.args[0]!r} {self.args[1]}: {'; '.join(self.report.problems)}"


class AccessError(MagicError, PermissionError):
    """The credential does not reach every collection that the work needs."""


class MissingExtraError(MagicError, ImportError):
    """An optional dependency is not installed, or is too old for what was asked of it."""


def too_old(package: str, installed: str, least: str, purpose: str = "magic-vdb") -> MissingExtraError:
    cure = f"pip install '{package}>={least}'"
    return MissingExtraError(f"{purpose} needs {package} {least} or later, and {installed} is installed. Run: {cure}")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed. Run: pip install 'magic-vdb[{extra}]' "
            f"(in a checkout: pip install '.[{extra}]')"
        ) from error
