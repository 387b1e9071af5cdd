"""One framework's layouts that fit, each with a rough time. The adapter has not been asked yet."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from opd.frameworks.common.model_facts import experts_in
from opd.frameworks.registry import adapter_for
from opd.shared.errors import BadInput
from opd.shared.model_configs import model_config
from opd.shared.parity import flattened
from opd.shared.spec.layout import Node, Trainer
from opd.shared.spec.spec import Spec
from opd.tools.advisor.after_training import generating_s
from opd.tools.advisor.calibration import Calibration
from opd.tools.advisor.case import Case, case_of, workings_of
from opd.tools.advisor.memory import memory_of
from opd.tools.advisor.result import Need
from opd.tools.advisor.speeds import sources_for, speeds_of
from opd.tools.campaign.checks.preflight import recipe_findings
from opd.tools.campaign.fitting import Fitting
from opd.tools.search.placing import Nodes, counts_up_to, placements
from opd.tools.search.precedent import Precedent

_SIZES = (1, 2, 4, 8)
_TOKENS = (4_096, 8_192, 16_384, 24_576, 32_768, 40_960, 49_152, 65_536)
_AMPLE_TOKENS = 16_384
Value = TypeVar("Value")


def with_layout(spec: Spec, **changes: object) -> Spec:
    return spec.model_copy(update={"layout": spec.layout.model_copy(update=changes)})


@dataclass(frozen=True)
class Candidate:
    ways: list[Spec]
    """All of one estimated speed, the nearest to what has run first. The adapter may refuse some."""
    update_s: float
    untried: list[str]


@dataclass
class Space:
    base: Spec
    """Its layout has no nodes yet."""
    pinned: Collection[str]
    """The layout's keys that the user set, which are not searched."""
    calibration: Calibration
    precedent: Precedent
    misfits: dict[str, Need] = field(default_factory=dict)
    """For each role of which nothing fitted, what came nearest."""
    _trainers: dict[tuple[int, bool], list[list[Trainer]]] = field(default_factory=dict)

    def case(self, spec: Spec) -> Case:
        workings = workings_of(spec.framework)
        assert workings
        return case_of(spec, workings, self.calibration)

    def _options(self, key: str, values: Iterable[Value]) -> list[Value]:
        if key in self.pinned:
            return [flattened(self.base.layout.model_dump())[key]]
        return list(dict.fromkeys(values))

    def _alone(self, **changes: Any) -> Spec:
        """With room for everything, since a role's memory does not depend on where the others are."""
        node = Node(trainer_gpus=1, teachers=len(self.base.recipe.teachers), policy_engines=1)
        return with_layout(self.base, **{"nodes": (node,), "gpus_per_node": 1024, "colocate": False} | changes)

    def _fitting(self, role: str, cases: dict[Value, Case]) -> list[Value]:
        """Only `fits` will do: no plan rests on a verdict of `unknown` or `at risk`."""
        needs = {}
        for option, case in cases.items():
            roles = {str(name): need for name, need in memory_of(case, self.calibration, None, None).roles.items()}
            needs[option] = roles.get(role, Need(verdict="fits"))
        found = [option for option, need in needs.items() if need.verdict == "fits"]
        if needs and not found:
            missed = [*needs.values(), *filter(None, [self.misfits.get(role)])]
            self.misfits[role] = min(missed, key=lambda need: need.least_gib or math.inf)
        return found

    def _engine_sizes(self, role: str) -> list[int]:
        layout, cases = self.base.layout, {}
        for size in self._options(f"{role}.tensor_parallel", (size for size in _SIZES if size <= layout.gpus_per_node)):
            spec = self._alone(**{role: getattr(layout, role).model_copy(update={"tensor_parallel": size})})
            fitting = Fitting(spec.layout, (), lambda text: None)
            fitting.to_models(spec.recipe, {})
            if getattr(fitting.layout, role).tensor_parallel == size or f"{role}.tensor_parallel" in self.pinned:
                cases[size] = self.case(spec)
        return self._fitting(role, cases)

    def _settings(self, gpus: int) -> Iterator[Trainer]:
        recipe, workings = self.base.recipe, workings_of(self.base.framework)
        context, experts = recipe.sampling.context_tokens, experts_in(model_config(*recipe.models["base"])) or 1
        is_megatron = workings and workings.trainer == "megatron"
        for tensor, split, shards, offload in itertools.product(
            self._options("trainer.tensor_parallel", _SIZES if is_megatron else [1]),
            self._options("trainer.context_parallel", _SIZES),
            self._options("trainer.expert_parallel", (1, math.gcd(gpus, experts, 8), math.gcd(gpus, experts))),
            self._options("trainer.cpu_optimizer", (False, True)),
        ):
            least = math.ceil(context / split)
            for tokens in self._options("trainer.tokens_per_gpu", (least, *_TOKENS)):
                if tokens >= least and gpus % (tensor * split) == 0:
                    yield Trainer(
                        tensor_parallel=tensor,
                        sequence_parallel=self._options("trainer.sequence_parallel", [tensor > 1])[0],
                        expert_parallel=shards,
                        context_parallel=split,
                        tokens_per_gpu=tokens,
                        cpu_optimizer=offload,
                    )

    def trainers(self, gpus: int, colocate: bool) -> list[list[Trainer]]:
        """The settings that fit, in groups of one speed. Parallelism buys room, and the estimate gives it no price."""
        if (gpus, colocate) in self._trainers:
            return self._trainers[gpus, colocate]
        specs = (self._with_trainer(gpus, each) for each in self._settings(gpus))
        cases = {spec.layout.trainer: self._trainer_case(spec, colocate) for spec in specs if not self._is_odd(spec)}
        fitting = sorted(self._fitting("trainer", cases), key=lambda each: self.precedent.distance(cases[each]))
        if any(not each.cpu_optimizer and each.tokens_per_gpu >= _AMPLE_TOKENS for each in fitting):
            fitting = [each for each in fitting if not each.cpu_optimizer]  # it buys only room, whatever two fits say
        groups: list[list[Trainer]] = []
        for offload in (False, True):
            if not (alike := [each for each in fitting if each.cpu_optimizer == offload]):
                continue
            sources = sources_for(cases[alike[0]], self.calibration)
            if not (sources and sources.trainer.backend == "fsdp"):
                groups.append(alike)
                continue
            sizes = {each.tokens_per_gpu for each in alike}  # the more, the fewer rounds
            measured = [size for size in sizes if size <= sources.trainer.tokens_per_gpu]
            most = max(sizes if sources.trainer.training.round_s else measured or sizes)
            for size in sorted({most, max(measured or sizes)}):
                groups.append([each for each in alike if each.tokens_per_gpu == size])
        self._trainers[gpus, colocate] = groups = [_varied(group) for group in groups]
        return groups

    def _with_trainer(self, gpus: int, trainer: Trainer) -> Spec:
        node = Node(trainer_gpus=gpus, teachers=len(self.base.recipe.teachers), policy_engines=1)
        return self._alone(nodes=(node,), trainer=trainer)

    def _is_odd(self, spec: Spec) -> bool:
        return any(finding.startswith(("layout.", "batch_prompts")) for finding in recipe_findings(spec, None))

    def _trainer_case(self, spec: Spec, colocate: bool) -> Case:
        return dataclasses.replace(self.case(spec), takes_turns=colocate)

    def _placed(self, count: int, colocate: bool, split: int, teacher_size: int) -> Iterator[Spec]:
        """For each size of the trainer and number of teachers, the placement with the most engines."""
        layout, recipe = self.base.layout, self.base.recipe
        policy = layout.policy.model_copy(update={"tensor_parallel": split})
        teacher = layout.teacher.model_copy(update={"tensor_parallel": teacher_size})
        served = sum(bool(each.model) for each in recipe.teachers.values())
        best: dict[tuple[int, int], Nodes] = {}
        for copies in (1, 2) if count > 1 else (1,):
            for nodes in placements(count, layout.gpus_per_node, served * copies, teacher.gpus, policy.gpus, colocate):
                key = sum(node.trainer_gpus for node in nodes), copies if served else 1
                best[key] = max(best.get(key, nodes), nodes, key=lambda way: sum(node.policy_engines for node in way))
        for nodes in best.values():
            yield with_layout(self.base, nodes=nodes, colocate=colocate, policy=policy, teacher=teacher)

    def in_flight(self) -> list[int]:
        """Up to what the lag lets be trained. The first is the likeliest: under a rule that drops, a small surplus."""
        recipe, workings = self.base.recipe, workings_of(self.base.framework)
        lag = recipe.max_policy_lag
        batches = [1 + lag * share for share in (0.25, 0, 0.125, 0.5, 1)]
        if workings and workings.rule == "send_ahead":
            batches = [1 + lag * share for share in (1, 0.5, 0.75)]
        counts = (round(recipe.batch_prompts * each) * recipe.samples_per_prompt for each in batches)
        return self._options("in_flight", counts)

    def _update_s(self, case: Case) -> float:
        """A formula, only to choose which layouts are worth playing."""
        sources = sources_for(case, self.calibration)
        assert sources
        assert case.policy.model
        speeds, shares = speeds_of(case, case.policy.model, sources), case.recipe.shares
        work = [(share * case.recipe.samples_per_prompt, case.lengths[task].teacher) for task, share in shares.items()]
        tokens = case.batch * case.sample_tokens
        decoding = sum(generating_s(speeds.policy, work, case.recipe.sampling.response_tokens))
        scoring = tokens * max(speeds.score_s.values()) / len(shares)
        sampling = max(decoding, scoring) + scoring / 10
        training = speeds.train_s(tokens)
        if case.takes_turns or not case.recipe.max_policy_lag:
            return sampling + training + speeds.swap_s
        return max(sampling, training) + min(sampling, training) / 2

    def candidates(self, most_nodes: int) -> Iterator[Candidate]:
        can_colocate = "layout.colocate" in adapter_for(self.base.framework).follows
        for teacher_size, split, count, colocate in itertools.product(
            self._engine_sizes("teacher")[:1],
            self._engine_sizes("policy"),
            counts_up_to(most_nodes),
            self._options("colocate", (False, can_colocate)),
        ):
            for placed in self._placed(count, colocate, split, teacher_size):
                for group in self.trainers(placed.layout.trainer_gpus, colocate):
                    ways = [with_layout(placed, trainer=each, in_flight=self.in_flight()[0]) for each in group]
                    try:
                        case = self.case(ways[0])
                    except BadInput:  # a teacher of a size of its own has no room here
                        continue
                    yield Candidate(ways, self._update_s(case), self.precedent.untried(case))


def _varied(trainers: list[Trainer]) -> list[Trainer]:
    """A refusal is of a kind of parallelism, so the fallbacks are those that do without one."""
    plainer = [
        next((each for each in trainers if getattr(each, size) == 1), trainers[0])
        for size in ("context_parallel", "expert_parallel", "tensor_parallel")
    ]
    return list(dict.fromkeys([trainers[0], *plainer]))
