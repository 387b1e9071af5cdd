"""From the user's options to the spaces that are searched."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opd.frameworks.registry import CLUSTER_FRAMEWORKS, adapter_for, canonical_name
from opd.shared.errors import BadInput, choose
from opd.shared.run_folder import RunFolder
from opd.shared.spec.layout import Layout
from opd.shared.spec.loader import builtin_names, default_site, given_layout_keys, load_layout, load_recipe, load_site
from opd.shared.spec.lora import check_one_rank
from opd.shared.spec.spec import Spec
from opd.shared.tasks.store import sources
from opd.tools.advisor.calibration import Calibration
from opd.tools.advisor.case import Case, case_of, workings_of
from opd.tools.advisor.speeds import sources_for
from opd.tools.campaign.fitting import fetch_configs
from opd.tools.campaign.resolve import with_options
from opd.tools.report.terminal import say
from opd.tools.search.placing import MOST_GPUS_PER_NODE
from opd.tools.search.precedent import Precedent, published_cases
from opd.tools.search.space import Space

_TEMPLATE = "h100x3"
"""Whose memory fractions every plan has, since they are those of each framework's published runs."""
_HEADROOM_GB = 16  # what the published teachers had on an H100
_OWN_KEYS = {"name", "nodes", "gpu", "hosted", "executor", "device"}


@dataclass(frozen=True)
class Question:
    bases: list[Spec]
    """One for each framework, with no nodes."""
    settings: Sequence[str]

    @classmethod
    def of(cls, frameworks: str, recipe: str, gpu: str, site: str | None, settings: Sequence[str]) -> "Question":
        given = CLUSTER_FRAMEWORKS if frameworks.lower() == "all" else frameworks.replace(",", " ").split()
        if own := sorted(_OWN_KEYS & given_layout_keys(_TEMPLATE, settings)):
            raise BadInput(
                f"--set layout.{own[0]}: the search sets that. Use --gpu, --max-nodes or layout.gpus_per_node."
            )
        the_recipe, the_site = load_recipe(recipe, settings), load_site(site or default_site() or "example", settings)
        if the_recipe.lora:
            check_one_rank(the_recipe)
        elif "lora_rank" in the_recipe.hosted.model_fields_set:
            raise BadInput(f"{recipe}: hosted.lora_rank: this recipe is for a hosted service. Use one such as mopd.")
        for source in sources(the_recipe):
            source.dataset()
        fetch_configs(the_recipe, say)
        fixed = {
            "gpu": choose("GPU", gpu, the_site.gpus),
            "default_recipe": recipe if recipe in builtin_names("recipe") else _absolute(recipe),
        }
        bases = []
        for name in dict.fromkeys(map(canonical_name, given or [frameworks])):
            layout = load_layout(_TEMPLATE, [*settings, "layout.nodes=[]"], name).model_copy(update=fixed)
            if layout.gpus_per_node > MOST_GPUS_PER_NODE:
                raise BadInput(f"--set layout.gpus_per_node: a search takes nodes of up to {MOST_GPUS_PER_NODE} GPUs.")
            if "teacher.memory_fraction" not in given_layout_keys(_TEMPLATE, settings, name):
                layout = _with_headroom(layout, the_site.gpus[fixed["gpu"]].memory_gb)
            layout.slots(the_recipe)  # refuses settings for a teacher that the recipe lacks
            bases.append(Spec(framework=name, recipe=the_recipe, layout=layout, site=the_site))
        return cls(bases, settings)

    def spaces(self, calibration: Calibration, like: Path | None) -> tuple[list[Space], dict[str, str]]:
        """And why, for each framework that has none."""
        runs, found, left_out = published_cases(calibration) + _own_run(like, calibration), [], {}
        for base in self.bases:
            name = base.framework
            if reason := _obstacle(base, calibration):
                left_out[name] = reason
                continue
            assert base.layout.gpu
            precedent = Precedent([run for run in runs if run.framework == name], base.layout.gpu)
            found.append(Space(base, given_layout_keys(_TEMPLATE, self.settings, name), calibration, precedent))
        return found, left_out


def _with_headroom(layout: Layout, memory_gb: float) -> Layout:
    """A teacher's log-probabilities are as large on a small GPU."""
    fraction = min(layout.teacher.memory_fraction, max(0.5, round(1 - _HEADROOM_GB / memory_gb, 2)))
    return layout.model_copy(update={"teacher": layout.teacher.model_copy(update={"memory_fraction": fraction})})


def _absolute(recipe: str) -> str:
    return str(Path(recipe).expanduser().absolute()) if "/" in recipe or Path(recipe).suffix else recipe


def _obstacle(base: Spec, calibration: Calibration) -> str | None:
    workings = workings_of(base.framework)
    if workings is None or workings.engine == "builtin":
        return "It has no layouts of nodes that can be estimated."
    try:
        with_options(base, adapter_for(base.framework))
    except BadInput as error:
        return " ".join(str(error).splitlines())
    case = case_of(base, workings, calibration)
    if case.policy.model is None:
        return f"The config.json of {case.policy.source} is not at hand, or is of an architecture that is not known."
    if sources_for(case, calibration) is None:
        return "No run of it on GPUs is known, so it has no time. Give one as --like RUN."
    return None


def _own_run(like: Path | None, calibration: Calibration) -> list[Case]:
    fit = calibration.like.fit if calibration.like else None
    if like is None or fit is None or fit.is_smoke or fit.device.is_cpu:
        return []
    spec = RunFolder.existing(like).read_spec()
    workings = workings_of(spec.framework)
    return [case_of(spec, workings, calibration)] if workings else []
