import pytest


@pytest.fixture(autouse=True)
def _nothing_trusted(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data-home"))
