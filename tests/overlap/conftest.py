import pytest

from tests.support.traffic import TRAFFIC


@pytest.fixture(autouse=True)
def _fresh_traffic():
    TRAFFIC.__init__()
