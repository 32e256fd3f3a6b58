import sys

import pytest

from tests.support import ROOT
from tests.support.clusters import client_of


@pytest.fixture(scope="module")
def client():
    with client_of(n_workers=2) as client:
        folder = str(ROOT)
        client.register_worker_callbacks(lambda: sys.path.append(folder))
        yield client
