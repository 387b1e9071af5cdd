import pytest

from support.released import released_run


@pytest.fixture
def released(tmp_path):
    return released_run(tmp_path / "runs" / "released")
