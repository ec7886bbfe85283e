import pytest

from tests.support.logs import lines
from tuner.describe.workloads.sources import read_path


@pytest.fixture
def read(tmp_path):
    def read(*records):
        path = tmp_path / "log.jsonl"
        path.write_text(lines(*records), encoding="utf-8")
        return read_path(path)

    return read
