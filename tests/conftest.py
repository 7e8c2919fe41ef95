import pytest
from hypothesis import HealthCheck, Phase, settings

from magic_vdb import Calibration
from tests import data

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],  # Shrinking against a server takes minutes.
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def calibration():
    pages = data.pages(30)
    return Calibration.build(data.queries(pages, 60), pages, model="made-up")
