import pytest

from opd.shared.errors import RunFailed
from opd.shared.plan import Plan, Process
from opd.shared.runtime import processes
from opd.shared.runtime.attempts import Start, new_attempt
from opd.shared.runtime.local import launched
from opd.shared.runtime.lock import locked
from opd.shared.runtime.on_demand import OnDemand
from opd.shared.spec.site import Site
from support.commands import wait_for
from support.image import built_image

pytestmark = pytest.mark.slow
WAITS = "python3 -c 'import time; time.sleep(600)'"


@pytest.mark.parametrize("container", [None, "apptainer"])
def test_one_service_stops_with_its_orphans_and_starts_again_while_another_lives(tmp_path, shared_tmp, container):
    image = {"container": container, "runtimes": {"x": {"image": str(built_image(shared_tmp))}}} if container else {}
    lines = {"a": f"({WAITS} &); echo up; {WAITS}", "b": f"echo up; {WAITS}", "c": "echo broken; exit 3"}
    fields = {"role": "r", "runtime": "x", "service": True, "on_demand": True}
    plan = Plan(processes=[Process(name=name, argv=["bash", "-c", line], **fields) for name, line in lines.items()])
    with locked(tmp_path) as lock:
        attempt = new_attempt(tmp_path, Start(stage="test"))

        def alive(name):
            return processes.marked({processes.marker_of(attempt)}, name)

        def starts(name):
            return attempt.log(name).read_text().count("up") if attempt.log(name).exists() else 0

        with launched(attempt, plan, Site(name="test", **image), lock) as running:
            own = OnDemand(running)
            own.start("a")
            own.start("b")
            wait_for(lambda: own.look() or (starts("a") and starts("b") and own.ready == {"a", "b"}))
            assert not attempt.log("c").exists()
            own.stop("a")
            wait_for(lambda: own.look() or not own.stopping)
            assert (bool(alive("a")), bool(alive("b")), own.ready) == (False, True, {"b"})
            own.start("a")
            own.start("c")
            wait_for(lambda: own.look() or (starts("a") == 2 and own.failed))
            assert own.failed == {"c"}
            with pytest.raises(RunFailed, match=r"(?s)c exited with status 3.*broken"):
                own.fail_with("c")
        assert (attempt.outcome.process, alive(None)) == ("c", [])
