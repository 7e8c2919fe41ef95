from tests.contract.conftest import site

__all__ = ["site"]
