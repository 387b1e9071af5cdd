"""Memory for each role, by part. `does not fit` refuses a run, so it rests on a lower bound and not on the estimate."""

from typing import get_args

from opd.shared.models.shape import Footprint
from opd.shared.spec.layout import Role
from opd.tools.advisor import assumed
from opd.tools.advisor.assumed import GIB
from opd.tools.advisor.calibration import Calibration
from opd.tools.advisor.case import Case, Served
from opd.tools.advisor.result import Basis, Memory, Need, Verdict

_SHORTEST_SAMPLE = 32


def judged(parts: dict[str, float], least: float, has: float | None, basis: Basis, mend: str) -> Need:
    """All in GiB."""
    gib = sum(parts.values())
    verdict: Verdict = "fits"
    reason = None
    if has is None:
        verdict, reason = "unknown", "How much there is, is not known here."
    elif least > has:
        verdict, reason = "does not fit", f"It needs at least {least:,.1f} GiB, and has {has:,.1f}. {mend}"
    elif gib > assumed.SAFE_SHARE * has:
        verdict, reason = "at risk", f"It may need {gib:,.1f} GiB, and has {has:,.1f}. {mend}"
    parts = {name: size for name, size in parts.items() if size}
    return Need(gib=gib, verdict=verdict, has_gib=has, least_gib=least, parts=parts, basis=basis, reason=reason)


def _with(need: Need, verdict: Verdict, reason: str | None) -> Need:
    return need.model_copy(update={"verdict": verdict, "reason": reason})


def _unknown(served: Served) -> Need:
    return Need(
        reason=f"The config.json of {served.source} is not at hand, or is of an architecture that is not known."
    )


def _trained(case: Case, model: Footprint) -> int:
    return model.lora_parameters(case.lora_rank) if case.lora_rank else model.parameters


def trainer_state(case: Case, model: Footprint) -> dict[str, float]:
    """Bytes on each GPU."""
    trainer, trained = case.trainer, _trained(case, model)
    if trainer.offload == "all":
        return {}
    if case.workings.trainer == "megatron":
        dense = model.parameters - model.expert_parameters
        held = model.expert_parameters / trainer.expert_parallel + dense / trainer.tensor_parallel
        state = {"weights": 2 * held, "gradients": 4 * held * trained / model.parameters}
        return state | {"optimizer": 12 * trained / trainer.gpus if trainer.offload == "none" else 0}
    size = (2 if trainer.is_bf16 else 4) / trainer.gpus
    state = {"weights": size * model.parameters, "gradients": size * trained}
    return state | {"optimizer": 2 * size * trained if trainer.offload == "none" else 0}


def save_bytes(case: Case, model: Footprint) -> float:
    weights, optimizer = (2, 12) if case.workings.trainer == "megatron" else (4, 8)
    return _trained(case, model) * (weights + optimizer if case.save_optimizer else weights)


def _token_bytes(model: Footprint) -> float:
    """With recomputation: logits in bf16 and fp32, each layer's input, and one layer at work."""
    return 6 * model.vocabulary + (2 * model.layers + 34) * model.hidden


def _activations(case: Case, model: Footprint, calibration: Calibration) -> tuple[float, float, float, Basis]:
    """Bytes a token: the usual, the least that a peak has shown, and the least that is sure."""
    alike = [each for each in calibration.activations.values() if each.backend == case.workings.trainer]
    own = calibration.activations.get(case.framework)
    if case.device.is_cpu or not (own or alike):
        usual: float = 12 * model.vocabulary + 80 * model.layers * model.hidden  # in fp32, with nothing recomputed
        return usual, usual, 0, Basis(standing="assumed", notes=("activations counted from the model's shape",))
    found = own or max(alike, key=lambda each: each.usual)
    scale = _token_bytes(model) / _token_bytes(calibration.model)
    usual, least = scale * found.usual, scale * found.least
    sure = (1 - assumed.CACHED_SHARE) * least
    if own and model == calibration.model:
        return usual, least, sure, Basis(standing="fitted", runs=found.runs)
    note = "activations scaled from another " + ("model" if own else "framework")
    return usual, least, sure / assumed.GUESS, Basis(standing="extrapolated", runs=found.runs, notes=(note,))


def _trainer(case: Case, calibration: Calibration) -> Need:
    model, trainer, has = case.policy.model, case.trainer, case.device.gib
    if model is None:
        return _unknown(case.policy)
    usual, least, sure, basis = _activations(case, model, calibration)
    context = case.recipe.sampling.context_tokens
    most_tokens = min(trainer.tokens_per_gpu, max(context, case.batch * context / trainer.gpus))
    sample = case.sample_tokens if case.has_measured_lengths else min(context, _SHORTEST_SAMPLE)
    sure_tokens = min(trainer.tokens_per_gpu, case.batch * sample / trainer.gpus)
    state = {name: size / GIB for name, size in trainer_state(case, model).items()}
    is_small = case.workings.trainer == "torch" or case.device.is_cpu
    # Parked, Adam's two moments come back for each step, once the activations are gone.
    moments = 2 * state["gradients"] if trainer.offload == "adam_between_steps" else 0
    parts = state | {
        "activations": usual * most_tokens / GIB,
        "Adam's step, beyond them": max(0, moments - usual * most_tokens / GIB),
        "runtime": assumed.PROCESS_GIB if is_small else assumed.TRAINER_GIB,
        "engines asleep": assumed.ASLEEP_GIB if case.takes_turns and not case.shares_device else 0,
    }
    mend = "Lower layout.trainer.tokens_per_gpu and raise context_parallel, or give the trainer more GPUs."
    if trainer.offload not in ("adam", "all") and not is_small:
        mend = f"{mend[:-1]}, or set layout.trainer.cpu_optimizer=true."
    need = judged(parts, sum(state.values()) + max(moments, sure * sure_tokens / GIB), has, basis, mend)
    lower = sum(parts.values()) - max(moments, parts["activations"]) + max(moments, least * most_tokens / GIB)
    if has and need.verdict == "at risk" and lower <= assumed.SAFE_SHARE * has < has < sum(parts.values()):
        return _with(need, "unknown", f"The published peaks disagree: it needs {lower:.0f} or {need.gib:.0f} GiB.")
    return need


def cache_bytes(model: Footprint, tokens: float, tensor_parallel: int) -> float:
    """Of one sample on each GPU. With fewer key-value heads than GPUs, each GPU holds a copy of one."""
    keys_and_values = 2 * model.cache_values * tokens / min(tensor_parallel, model.key_value_heads)
    return keys_and_values + 4 * model.state_values / tensor_parallel


def _builtin(case: Case, model: Footprint, samples: int) -> Need:
    size = 2 if case.device.is_cpu else 1  # fp32 on a CPU
    weights = 2 * size * model.parameters / GIB
    cache = size * samples * cache_bytes(model, case.sample_tokens, 1) / GIB
    parts = {"weights": weights, "cache": cache, "runtime": assumed.PROCESS_GIB}
    basis = Basis(standing="assumed", notes=("counted from the model's shape",))
    return judged(parts, weights, case.device.gib, basis, "Use a smaller model, or a framework that shards it.")


def _worker(case: Case, served: Served, model: Footprint) -> Need:
    gpus, split = served.engines * served.tensor_parallel, served.tensor_parallel
    held = model.expert_parameters / gpus + (model.parameters - model.expert_parameters) / split
    logits = 6 * model.vocabulary * case.recipe.sampling.context_tokens / split
    parts = {"weights": 2 * held / GIB, "log-probabilities": logits / GIB, "runtime": assumed.TRAINER_GIB}
    basis = Basis(standing="assumed", notes=("counted from the model's shape",))
    return judged(parts, 2 * model.parameters / gpus / GIB, case.device.gib, basis, "Give the teacher more GPUs.")


def _engine(case: Case, served: Served, key: str, calibration: Calibration) -> Need:
    model, has, split = served.model, case.device.gib, served.tensor_parallel
    if model is None:
        return _unknown(served)
    if model.weight_bytes is None:
        return Need(reason=f"{served.source} is quantized to a size that its config.json does not give.")
    if has is None or case.workings.engine == "builtin":
        return _builtin(case, model, case.batch if served is case.policy else 1)
    if case.workings.teachers_are_workers and served is not case.policy:
        return _worker(case, served, model)
    weights, reserved = model.weight_bytes * model.parameters / split / GIB, served.fraction * has
    sample = cache_bytes(model, case.recipe.sampling.context_tokens, split) / GIB
    parts = {
        "weights": weights,
        "cache": max(sample, reserved - weights),
        "runtime": max(assumed.ASLEEP_GIB, has * calibration.engine_share[case.workings.engine]),
    }
    basis = Basis(standing="fitted", notes=("the runtime's part is from the published policy engines' peaks",))
    if served is not case.policy:
        basis = Basis(standing="extrapolated", notes=("log-probabilities come on top, and are not predicted",))
    need = judged(parts, weights, has, basis, f"Lower layout.{key}.memory_fraction.")
    holds = f"layout.{key}.memory_fraction leaves {reserved:,.1f} GiB of each GPU's {has:,.1f}"
    mend = f"Raise layout.{key}.tensor_parallel, or use larger GPUs."
    if weights > reserved:
        return _with(need, "does not fit", f"Its weights take {weights:,.1f} GiB a GPU, and {holds}. {mend}")
    if weights + sample + assumed.ASLEEP_GIB > reserved:
        return _with(
            need, "at risk", f"Its weights and one full sample take {weights + sample:,.1f} GiB; {holds}. {mend}"
        )
    if served is not case.policy and served.fraction > assumed.SAFE_TEACHER_FRACTION:
        cause = "Its log-probabilities lie outside its memory fraction"
        return _with(
            need, "at risk", f"{cause}, and no published teacher finished above {assumed.SAFE_TEACHER_FRACTION}."
        )
    return need


def _together(needs: list[Need], has: float | None, parts: dict[str, float]) -> Need:
    """Roles that share one memory."""
    basis = Basis(standing="assumed", notes=("all roles share this memory",))
    least = sum(need.least_gib or 0 for need in needs)
    need = judged(parts, least, has, basis, "Use smaller models, a LoRA or a larger machine.")
    unknown = next((each for each in needs if each.gib is None), None)
    return Need(has_gib=has, reason=unknown.reason) if unknown and need.verdict != "does not fit" else need


def _host(case: Case, has: float | None) -> Need:
    model, trainer = case.policy.model, case.trainer
    if model is None:
        return _unknown(case.policy)
    trained = _trained(case, model)
    kept = {
        "none": 0,
        "adam_between_steps": 8 * trained,
        "adam": 12 * trained,
        "all": 4 * model.parameters + 12 * trained,
    }
    parts = {"offloaded state": kept[trainer.offload], "a save": save_bytes(case, model)}
    if case.takes_turns:
        parts["state between turns"] = trainer.gpus * sum(trainer_state(case, model).values())
    if case.teachers_take_turns:
        parts["teachers between turns"] = sum(
            2 * each.model.parameters for each in case.teachers.values() if each.model
        )
    parts_gib = {name: size / trainer.nodes / GIB for name, size in parts.items()}
    basis = Basis(standing="assumed", notes=("a save may copy all that it writes",))
    return judged(parts_gib, parts_gib["offloaded state"], has, basis, "Use nodes with more, or more trainer nodes.")


def _disk(case: Case, has: float | None) -> Need:
    student, count = case.policy.model, len(case.recipe.checkpoints)
    models = {each.source: each.model for each in (case.policy, *case.teachers.values())}
    if student is None or None in models.values():
        return _unknown(next(each for each in (case.policy, *case.teachers.values()) if each.model is None))
    parts = {
        "models": sum((each.weight_bytes or 2) * each.parameters for each in models.values() if each),
        "saves": count * save_bytes(case, student),
        "exports": count * (4 if case.device.is_cpu else 2) * student.parameters,
    }
    basis = Basis(standing="assumed", notes=("every save is kept, and no model is downloaded yet",))
    mend = "Raise checkpoint_every, or use another disk."
    return judged({name: size / GIB for name, size in parts.items()}, parts["exports"] / GIB, has, basis, mend)


def _worst(needs: dict[str, Need]) -> Need:
    return max(needs.values(), key=lambda need: (get_args(Verdict).index(need.verdict), need.gib or 0))


def memory_of(case: Case, calibration: Calibration, host_gib: float | None, disk_gib: float | None) -> Memory:
    roles: dict[Role, Need] = {
        "trainer": _trainer(case, calibration),
        "policy": _engine(case, case.policy, "policy", calibration),
    }
    teachers = {task: _engine(case, served, "teacher", calibration) for task, served in case.teachers.items()}
    host = _host(case, host_gib)
    if case.shares_device:
        every = {str(role): need for role, need in roles.items()} | {f"teacher-{t}": n for t, n in teachers.items()}
        has = host_gib if case.device.is_cpu else case.device.gib
        shared = _together(list(every.values()), has, {name: need.gib or 0 for name, need in every.items()})
        outcome = {"verdict": shared.verdict, "reason": shared.reason, "has_gib": has}
        roles = {role: need.model_copy(update=outcome) for role, need in roles.items()}
        teachers = {task: need.model_copy(update=outcome) for task, need in teachers.items()}
        host = shared if case.device.is_cpu else host
    if teachers:
        roles["teacher"] = _worst(teachers)
    return Memory(roles=roles, teachers=teachers, host=host, disk=_disk(case, disk_gib))
