"""What a site may not change unnoticed: raw settings and variables that would lose a record or falsify one."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from opd.shared.engines.known_flags import require_flag
from opd.shared.errors import BadInput
from opd.shared.parity import Ledger, flattened


@dataclass(frozen=True)
class Rule:
    keys: str
    """Patterns, with spaces between them. `-` and `_` are alike, and a variable is `env.NAME`."""
    reason: str
    when: Callable[[object], bool] | None = None
    """Which values it is about. Without it: any but the plan's, or where the plan has none, any that is on."""
    declares: str | None = None
    """The field that deviates. Without it, the setting is refused."""

    def covers(self, key: str, value: object, ours: object) -> bool:
        patterns = self.keys.replace("-", "_").split()
        if value == ours and value is not None:
            return False
        if not any(fnmatchcase(key.replace("-", "_"), each) for each in patterns):
            return False
        return self.when(value) if self.when else bool(value or ours)


def read_by_us(keys: str, what: str, when: Callable[[object], bool] | None = None) -> Rule:
    return Rule(keys, f"opd reads {what}, and with this it would not find them. Remove it.", when)


def set_by_recipe(keys: str, field: str) -> Rule:
    return Rule(keys, f"the checkpoints that are exported and benchmarked follow the recipe. Set its {field}.")


def keeps_too_few(keys: str, ledger: Ledger) -> Rule:
    saved = len(ledger.spec.recipe.checkpoints)
    reason = f"all {saved} checkpoints are exported after training. Remove it, or raise checkpoint_every."
    return Rule(keys, reason, lambda kept: isinstance(kept, int) and 0 < kept < saved)


def random_teacher(keys: str, ledger: Ledger) -> Rule:
    reason = "the teacher would have random weights. Remove it, or for a control set `check_teachers: false`."
    if ledger.spec.recipe.check_teachers:
        return Rule(keys, reason, is_dummy)
    return Rule(keys, "The site gives a teacher random weights.", is_dummy, declares="tasks")


def tempered(keys: str) -> Rule:
    return Rule(keys, TEACHERS_SCORE_AT_1, lambda value: value not in (1, None))


def unpinned_experts(keys: str) -> Rule:
    reason = "on Blackwell the engine's own choice rearranges the experts, which breaks the weight sync. Remove it."
    return Rule(keys, reason, lambda value: not value or str(value).lower() == "auto")


def lora(keys: str) -> Rule:
    return Rule(keys, "The site's settings train a LoRA, not all the weights.", declares="student.model")


def is_off(value: object) -> bool:
    return not value or str(value).lower() in ("0", "false", "none")


def is_dummy(value: object) -> bool:
    return str(value).lower().startswith("dummy")


TEACHERS_SCORE_AT_1 = (
    "the student would be scored at this temperature and the teachers at 1, so the loss would not be their KL. Use 1."
)


def apply_rules(ledger: Ledger, settings: Mapping[str, object], rules: Iterable[Rule]) -> None:
    """Call just before the site's `settings` are added."""
    site, framework = ledger.spec.site, ledger.spec.framework
    variables = flattened({"env": site.env | site.runtime(framework).env})
    for rule in rules:
        for key, value in {**settings, **variables}.items():
            if not rule.covers(key, value, ledger.expected.get(key)):
                continue
            if rule.declares is None:
                where = key if key in variables else f"runtimes.{framework}.settings: {key}"
                raise BadInput(f"Site {site.name}: {where}: {rule.reason}")
            ledger.deviate(rule.declares, rule.reason)


def require_engine_flags(
    ledger: Ledger, settings: Mapping[str, object], engine: str, prefix: str, as_keywords: bool = False
) -> None:
    """What follows the regular expression `prefix` in a key is handed to the engine. A null makes no flag."""
    site, framework = ledger.spec.site, ledger.spec.framework
    for key, value in settings.items():
        if (found := re.search(prefix, key)) and (as_keywords or value is not None):
            where = f"Site {site.name}: runtimes.{framework}.settings: {key}"
            require_flag(engine, key[found.end() :], site.runtime(framework), where, as_keywords)
