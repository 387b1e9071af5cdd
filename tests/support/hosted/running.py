"""A small hosted campaign, as a user would set it up."""

import json

import pytest

from opd.shared.errors import OpdError
from opd.shared.run_folder import RunFolder
from opd.tools.analysis.history import History
from opd.tools.analysis.partial_reads import Missing
from opd.tools.campaign import resolve
from opd.tools.campaign.executors.hosted.executor import run_hosted
from support.commands import OPD, Result, sets

TASKS = ("caesar_cipher", "simple_geometry")
TARGETS = ("tinker", "fireworks", "dedicated")
SERVERLESS = TARGETS[:2]
PRICES = {"prefill": 100, "sample": 300, "train": 200, "gpu_hour": 6}

SMALL = {
    "updates": 3,
    "batch_prompts": 4,
    "benchmark__enabled": "false",
    "tasks__caesar_cipher__draws": 300,
    "tasks__simple_geometry__draws": 300,
    "data__dev_size": 4,
    "data__heldout_size": 4,
}


class Hosted:
    def __init__(self, service, layout, folder, base, capsys):
        self.service, self.layout, self.path, self.capsys = service, layout, folder / "hosted run é", capsys
        self.settings = {
            "student__model": base,
            "optimizer__warmup_updates": 0,
            "hosted__lora_rank": 32,
            "hosted__models": "{tinker: base, fireworks: accounts/test/models/base}",
            "site__max_usd": 1000,
            "layout__in_flight": 16,  # the server shares the interpreter, and hundreds of threads would crawl
            f"site__hosted__{service.name}_url": service.url,
            **{f"site__hosted__prices__{meter}": usd for meter, usd in PRICES.items()},
            **{f"hosted__teachers__{task}__checkpoint": self._teacher(task) for task in TASKS},
        }

    def _teacher(self, task):
        return task if self.service.name == "tinker" else f"accounts/test/models/{task}"

    def _options(self, settings):
        return sets(**{key: value for key, value in (self.settings | settings).items() if value is not None})

    def argv(self, **settings):
        options = self._options(SMALL | settings)
        return [*OPD, "run", self.service.name, self.layout, "--recipe", "mini", "--out", self.path, *options]

    def run(self, small=True, allow_change=False, **settings):
        """In this process, which spares each test the imports. There is no dashboard, which takes seconds to draw."""
        options = [each.removeprefix("--set=") for each in self._options((SMALL if small else {}) | settings)]
        self.capsys.readouterr()
        try:
            spec = resolve.resolve(self.service.name, self.layout, "mini", None, options, needs_site=True)
            with pytest.MonkeyPatch.context() as patch:
                if small:
                    patch.setattr("opd.tools.campaign.stages.reporting.report", lambda campaign: None)
                run_hosted(spec, resolve.folder_for(spec, self.path), allow_change)
        except OpdError as error:
            return Result(error.exit_status, self.capsys.readouterr().out, str(error))
        return Result(0, *self.capsys.readouterr())

    @property
    def folder(self):
        return RunFolder(self.path)

    def read(self, name):
        return json.loads((self.path / name).read_text())

    def updates(self):
        """Those that led to the latest weights."""
        found = History(self.folder, self.service.name, Missing(self.path)).stretches
        return [span.update for stretch in found for span in stretch.spans]

    def saved(self, model="student"):
        return [each for each in self.read("hosted/checkpoints.json")["checkpoints"] if each["model"] == model]

    def state(self, model="student"):
        return self.service.backend.states[self.saved(model)[-1]["weights"]["state"]]

    @property
    def estimated_usd(self):
        return sum(self.read("ledger.json")["estimated_usd"].values())

    @property
    def billed_usd(self):
        """By the server's own count."""
        return sum(PRICES[meter] * tokens for meter, tokens in self.service.tokens.items()) / 1e6

    def assert_no_key(self, *texts):
        files = [path for path in self.path.rglob("*") if path.is_file()]
        assert files
        assert not [path for path in files if self.service.key.encode() in path.read_bytes()]
        assert not [text for text in texts if self.service.key in text]
