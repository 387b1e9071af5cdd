import contextlib

import pytest
from filelock import FileLock

from opd.shared.spec.loader import load_spec
from opd.shared.tasks.store import Store, sources, splits_of
from support.hosted.running import TASKS, Hosted


@pytest.fixture(autouse=True)
def _no_real_service(monkeypatch):
    """Whatever the developer has exported, no test has a real key, and the tests that run give their own URL."""
    for name in ("TINKER_API_KEY", "FIREWORKS_API_KEY", "TINKER_BASE_URL", "FIREWORKS_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TINKER_TELEMETRY", "0")


@pytest.fixture(scope="session")
def miniature(shared_tmp, _own_environment):
    """The miniature's splits, and the folders of its base and teachers."""
    from opd.shared.miniature.build import Miniature

    spec, data = load_spec("reference", "local"), Store(shared_tmp / "hosted-data")
    with FileLock(shared_tmp / "hosted-data.lock"):
        for source in sources(spec.recipe):
            if not data.has(source):
                data.write(source, splits_of(source))
    built = Miniature(spec.recipe, data, spec.site.cache)
    return data, {name: built.get(name) for name in ("base", *TASKS)}


@pytest.fixture(scope="session")
def backend(miniature):
    from support.hosted.backend import Backend

    return Backend(miniature[1]["base"], miniature[1])


@pytest.fixture
def hosted(backend, miniature, tmp_path, monkeypatch, capsys):
    """`hosted("tinker")` starts a server, and returns a campaign that is set to use it."""
    from support.hosted.fireworks import Fireworks
    from support.hosted.server import serving
    from support.hosted.tinker import Tinker

    with contextlib.ExitStack() as stack:

        def start(target):
            service = stack.enter_context(serving(Tinker(backend) if target == "tinker" else Fireworks(backend)))
            monkeypatch.setenv(f"{service.name.upper()}_API_KEY", service.key)
            monkeypatch.setenv(f"{service.name.upper()}_BASE_URL", service.url)
            layout = "dedicated" if target == "dedicated" else "serverless"
            return Hosted(service, layout, tmp_path, miniature[1]["base"], capsys)

        yield start
