from contextlib import closing

import pytest

from tuner.store.store import Store


@pytest.fixture
def store():
    with closing(Store()) as opened:
        yield opened
