"""From the nearest fit to the seconds that each piece of work takes in one case."""

import math
from dataclasses import dataclass

from opd.shared.models.shape import Footprint
from opd.tools.advisor import assumed
from opd.tools.advisor.calibration import Calibration, Device, Fit, Offload, Training
from opd.tools.advisor.case import Case, Served
from opd.tools.advisor.memory import cache_bytes, save_bytes, trainer_state


@dataclass(frozen=True)
class Sources:
    """The fit that each part of a run's time is taken from."""

    engines: Fit
    trainer: Fit
    startup: Fit
    save: Fit


@dataclass(frozen=True)
class Decoder:
    """Some engines of one model."""

    served: Served
    model: Footprint
    device: Device
    scale: float

    def step_s(self, samples: float) -> tuple[float, float]:
        """For each of the samples to gain a token: a fixed time, and that for each token of all their contexts."""
        model, device, split = self.model, self.device, self.served.tensor_parallel
        engines = min(self.served.engines, samples)
        each = samples / engines
        experts = model.expert_parameters * (1 - (1 - model.routed_share) ** each)
        size = 4 if device.is_cpu else model.weight_bytes or 2
        moved = size * (model.read_always + experts) + 2 * each * 4 * model.state_values  # the state is written too
        seconds = moved / device.bandwidth + 2 * each * model.active_parameters / device.flops
        floor = (assumed.CPU_LAYER_S if device.is_cpu else assumed.LAYER_S) * model.layers
        readers = engines * min(split, model.key_value_heads)  # further GPUs each read a copy of a head's cache
        return floor + seconds / (split * self.scale), 2 * model.cache_values / (
            readers * device.bandwidth * self.scale
        )

    def room(self, tokens: float) -> float:
        """How many samples of that length the engines' caches hold."""
        if self.device.gib is None:
            return math.inf
        split = self.served.tensor_parallel
        weights = (self.model.weight_bytes or 2) * self.model.parameters / split
        free = self.served.fraction * self.device.gib * assumed.GIB - weights
        return self.served.engines * max(1.0, free / cache_bytes(self.model, tokens, split))

    def forward_s(self) -> float:
        """For a token of a prompt."""
        flops = self.device.flops * (self.scale if self.device.is_cpu else assumed.FORWARD_MFU)
        return 2 * self.model.active_parameters / (flops * self.served.tensor_parallel * self.served.engines)


@dataclass(frozen=True)
class Speeds:
    case: Case
    policy: Decoder
    concurrent: float
    prefill_s: float
    score_s: dict[str, float]
    """These two are for a token."""
    training: Training
    other_s: float
    sync_s: float
    swap_s: float
    save_s: float
    startup_s: float
    crowding: float
    """How much slower the trainer and the engines go while both work."""

    def train_s(self, tokens: float) -> float:
        seconds = formula_s(self.training, tokens, self.case.trainer.gpus, self.case.trainer.tokens_per_gpu)
        return seconds * (1 + assumed.LOGPROB_PASS) if self.case.trainer.logprob_pass else seconds


def formula_s(training: Training, tokens: float, gpus: int, tokens_per_gpu: int) -> float:
    rounds = math.ceil(tokens / (training.fill * gpus * tokens_per_gpu))
    return training.fixed_s + training.round_s * rounds + training.token_s * tokens / gpus


def pace_of(offload: Offload) -> Offload:
    """Parking Adam between steps costs too little to be told apart."""
    return "none" if offload == "adam_between_steps" else offload


def sources_for(case: Case, calibration: Calibration) -> Sources | None:
    """None unless the framework has been measured on the same kind of device: a CPU says nothing of a GPU."""
    own = calibration.like.fit if calibration.like else None
    is_own = own and own.framework == case.framework and own.device.is_cpu == case.device.is_cpu
    mine = [own] if own and is_own else []
    published = [] if case.device.is_cpu else list(calibration.fits)

    def nearest(fits: list[Fit]) -> list[Fit]:
        def distance(fit: Fit) -> tuple[bool, bool, float]:
            ratio = abs(math.log(fit.device.flops / case.device.flops))
            return fit.device.name != case.device.name, fit.framework != case.framework, ratio

        return sorted(fits, key=distance)

    same = nearest([fit for fit in published if fit.framework == case.framework])
    # A smoke run's updates are cold and short, so its speeds are the last resort.
    steady = same + mine if own and own.is_smoke else mine + same
    if not steady:
        return None
    trainers = [fit for fit in mine if fit is steady[0]]
    trainers += nearest([fit for fit in published if fit.backend == case.workings.trainer])
    trainers = [fit for fit in trainers if pace_of(fit.offload) == pace_of(case.trainer.offload)]
    if own and steady[0] is own and not (trainers and case.trainer.offload == "all"):
        trainers = [own]
    every = mine + same + nearest(published)
    return Sources(
        engines=steady[0],
        trainer=(trainers or steady)[0],
        startup=next((fit for fit in every if fit.startup_s is not None), steady[0]),
        save=next((fit for fit in every if fit.save_s is not None), steady[0]),
    )


def _gathering_s(case: Case, model: Footprint, fit: Fit) -> float:
    """For a token. FSDP gathers the weights twice a round and scatters the gradients: the fit holds its own rounds'."""
    trainer = case.trainer
    if case.workings.trainer != "fsdp" or case.device.is_cpu or fit.training.round_s:
        return 0.0
    moved = (4 if case.lora_rank else 8) * model.parameters * (trainer.gpus - 1) / trainer.gpus
    return moved / assumed.LINK_BYTES_S * max(0.0, 1 / trainer.tokens_per_gpu - 1 / fit.tokens_per_gpu)


def _training(case: Case, model: Footprint, fit: Fit) -> Training:
    """A token's time is that of its FLOPs, and a rest that grows with the layers and shrinks with the bandwidth."""

    def compute_s(shape: Footprint, device: Device) -> float:
        return 6 * shape.active_parameters / (assumed.TRAINING_MFU * device.flops)

    fitted, then = fit.training, compute_s(fit.model, fit.device)
    rest = max(0.0, fitted.token_s - then) * model.layers / fit.model.layers
    token_s = min(fitted.token_s, then) * compute_s(model, case.device) / then
    token_s += rest * fit.device.bandwidth / case.device.bandwidth
    token_s += _gathering_s(case, model, fit)
    shard = model.parameters / case.trainer.gpus / (fit.model.parameters / fit.trainer_gpus)  # what each GPU copies
    scaled = {"token_s": token_s, "fixed_s": fitted.fixed_s * shard, "round_s": fitted.round_s * shard}
    return fitted.model_copy(update=scaled)


def _crowding(case: Case, fit: Fit) -> float:
    if not case.shares_device:
        return 1.0
    if case.device.is_cpu and case.recipe.is_miniature and fit.cores:
        return min(2.0, max(1.0, assumed.MINIATURE_CORES / fit.cores))
    return 2.0  # either could use all of it, so working at once buys nothing


def swap_s(case: Case, model: Footprint) -> float:
    """Of an update: the trainer's state comes from the host, and goes back."""
    if not case.takes_turns or case.device.is_cpu:
        return 0.0
    return assumed.SWAP_S + 2 * sum(trainer_state(case, model).values()) / assumed.SWAP_BYTES_S


def speeds_of(case: Case, model: Footprint, sources: Sources) -> Speeds:
    """A teacher at a URL, or of unknown shape, is taken to be like the student."""
    fit, device = sources.engines, case.device
    policy = Decoder(case.policy, model, device, fit.decode_scale)
    score_s = {}
    for task in case.recipe.shares:
        served = case.teachers.get(task, Served(case.policy.source, model))
        rest = 0 if device.is_cpu else assumed.SCORING_S / served.engines
        score_s[task] = rest + Decoder(served, served.model or model, device, fit.decode_scale).forward_s()

    def grown(source: Fit) -> float:
        """Half of a start-up or a sync is taken to be the same for any model."""
        return (1 + model.parameters / source.model.parameters) / 2

    # A running sample is on average about two thirds as long as a finished one: long ones run for longer.
    room = math.inf if case.workings.engine == "builtin" else policy.room(case.sample_tokens * 2 / 3)
    return Speeds(
        case=case,
        policy=policy,
        concurrent=min(room, case.concurrent or case.batch + case.in_flight * (1 + case.recipe.max_policy_lag)),
        prefill_s=policy.forward_s(),
        score_s=score_s,
        training=_training(case, model, sources.trainer),
        other_s=fit.other_s,
        sync_s=fit.sync_s * grown(fit),
        swap_s=0.0 if sources.trainer.takes_turns else swap_s(case, model),  # else the fit holds it
        save_s=(sources.save.save_s or 0) * save_bytes(case, model) / sources.save.save_bytes,
        startup_s=(sources.startup.startup_s or 0) * grown(sources.startup),
        crowding=_crowding(case, fit),
    )
