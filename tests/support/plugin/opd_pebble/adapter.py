from opd.frameworks.common import staging
from opd.shared.adapter import Adapter
from opd.shared.files import read_log
from opd.shared.parity import FIELDS, FRAMEWORK, Ledger
from opd.shared.plan import Plan
from opd.shared.records import Update


class Pebble(Adapter):
    def plan(self, spec, launch):
        ledger = Ledger(spec)
        ledger.set("updates", "steps", spec.recipe.updates)
        ledger.set("student.model", "model", launch.models["base"])
        ledger.set(FRAMEWORK, "save", str(launch.run.checkpoint(spec.recipe.updates)))
        for field in FIELDS:
            if field not in ("updates", "student.model"):
                ledger.deviate(field, "It learns nothing.")
        ledger.add_site_settings()
        flags, env = [f"--{key}={value}" for key, value in ledger.passed.items()], staging.hook_env(launch)

        needs = staging.needs_process(spec, launch, env, ["argparse"])
        check = staging.check_process(spec, launch, staging.hook("opd_pebble", "check"), env, after=[needs.name])
        command = ["-m", staging.hook("opd_pebble", "trainer"), *flags]
        trainer = staging.in_runtime(spec, "trainer", command, role="trainer", env=env, after=[check.name])
        return Plan(
            processes=[needs, check, trainer],
            files=staging.hook_files("opd_pebble") | staging.check_files(flags, ledger.expected),
            settings=ledger.settings,
            deviations=ledger.deviations,
        )

    def updates(self, attempt):
        return self.read_logs([attempt / "pebble.jsonl"])

    def read_logs(self, files):
        rows = (row for path in files for row in read_log(path))
        return [Update(update=row["step"], ended_at=row["time"], step_s=row["seconds"]) for row in rows]

    def samples(self, attempt):
        return iter(())
