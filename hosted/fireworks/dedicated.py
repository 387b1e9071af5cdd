"""Fireworks, paid by GPU time: one trainer that holds every LoRA, and one deployment that samples one at a time."""

import contextlib
import secrets
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from fireworks.training.sdk import FiretitanServiceClient, TrainerJobManager, types

from opd.hosted import sdk
from opd.hosted.fireworks import control, watchdog
from opd.hosted.fireworks.clients import new_lora, new_sampler
from opd.hosted.layout import hosted_layout
from opd.hosted.ledger import read_books
from opd.hosted.resources import Resource, Resources
from opd.hosted.service import Context, Ending, Row, Stepped, Weights
from opd.shared.cost import cost_usd
from opd.shared.errors import BadInput, OpdError, RunFailed
from opd.shared.spec.lora import hosted_lora
from opd.shared.spec.recipe import Optimizer

_POLL_S = 5
_LONGEST_INACTIVITY_S = 3 * 3600


class Dedicated:
    checkpoint_ttl_s: int | None = None

    def __init__(self, context: Context) -> None:
        shape = hosted_layout(context.spec).dedicated
        assert shape
        self.context, self.shape, self.site = context, shape, context.spec.site
        self.listed = Resources(context.run)
        self.id = f"opd-{secrets.token_hex(6)}"  # of both the trainer and the deployment
        self.hang_s = self.site.hosted.stall_timeout + self.site.hosted.shutdown_margin
        self.watchdog: subprocess.Popen[bytes] | None = None
        self.client: Any = None
        self.serves_base = True
        self.saved: set[str] = set()

    def open(self) -> None:
        context = self.context
        account = context.calls.run(lambda: control.account_of(context.access))
        context.calls.run(self._check_shape)
        usd_left = (self.site.max_usd or 0) - read_books(context.run).usd
        resources = self._resources(account)
        self.listed.add(resources)
        # The client stops a whole margin before the budget, and the watchdog a quarter of one.
        to_release = cost_usd(self.site.hosted.shutdown_margin / 4, sum(each.usd_per_hour for each in resources)) or 0.0
        self.watchdog = watchdog.start(context.run, self.hang_s, usd_left - to_release)
        threading.Thread(target=self._stop_when_unwatched, args=(self.watchdog,), daemon=True).start()
        context.note_session(self.id)
        context.calls.say(f"Creating {' and '.join(map(str, resources))}.")
        done = threading.Event()
        threading.Thread(target=self._follow_start, args=(resources, done), daemon=True).start()
        try:
            context.calls.run(self._provision, timeout_s=self.site.startup_timeout)
        finally:
            done.set()
        for each in resources:
            self.listed.update(each.name, was_up=True)

    def _stop_when_unwatched(self, process: "subprocess.Popen[bytes]") -> None:
        process.wait()
        calls = self.context.calls
        calls.stop = calls.stop or RunFailed("The watchdog has ended, so the run stops. The same command resumes.")

    def _check_shape(self) -> None:
        access, shape = self.context.access, self.shape
        with TrainerJobManager(api_key=access.key, base_url=access.url) as manager:
            profile = manager.resolve_training_profile(shape.training_shape)
        gpus, kind = profile.accelerator_count * profile.node_count, profile.accelerator_type
        if gpus and (gpus != shape.trainer_gpus or shape.gpu.upper() not in kind.upper()):
            raise BadInput(
                f"{shape.training_shape} trains on {gpus} x {kind}, but the layout prices {shape.trainer_gpus} x "
                f"{shape.gpu}. Mend hosted.dedicated.trainer_gpus and gpu in the layout."
            )

    def _resources(self, account: str) -> list[Resource]:
        """The trainer comes first: once it is deleted, the SDK no longer goes on to create the deployment."""
        return [
            Resource(
                kind=kind,
                name=f"accounts/{account}/{collection}/{self.id}",
                url=self.context.access.url,
                gpus=gpus,
                usd_per_hour=gpus * self.context.rates.gpu_hour,
                billing_since=time.time(),
            )
            for kind, collection, gpus in (
                ("trainer", "rlorTrainerJobs", self.shape.trainer_gpus),
                ("deployment", "deployments", self.shape.deployment_gpus),
            )
        ]

    def _provision(self) -> None:
        access = self.context.access
        self.client = FiretitanServiceClient.from_firetitan_config(
            api_key=access.key,
            base_url=access.url,
            base_model=self.context.model,
            training_shape_id=self.shape.training_shape,
            max_lora_rank=hosted_lora(self.context.spec.recipe).rank,
            replica_count=self.shape.replicas,
            trainer_job_id=self.id,
            deployment_id=self.id,
            wait_for_trainer_before_deployment=True,  # or the deployment would bill while the trainer queues
            hot_load_transition_type="SYNC",  # the default swaps weights in the middle of a response
            inactivity_timeout=timedelta(seconds=min(self.hang_s, _LONGEST_INACTIVITY_S)),
        )
        self.sampler(None).close()  # the first use creates both

    def _follow_start(self, resources: list[Resource], done: threading.Event) -> None:
        """Time in the queue is not counted. Starting up is progress, for as long as `startup_timeout` allows."""
        while not done.wait(_POLL_S):
            self.context.calls.progress_at = asked = time.monotonic()
            for each in list(resources):
                with contextlib.suppress(OpdError, OSError):
                    if control.state_of(self.context.access, each) in (control.ABSENT, control.QUEUED):
                        self.listed.update(each.name, billing_since=time.time() - (time.monotonic() - asked))
                    else:
                        resources = [other for other in resources if other is not each]

    def _local(self, state: str) -> str:
        """A trainer's own checkpoints go by their bare name: they may not have reached shared storage yet."""
        return state.removeprefix(f"cross_job://{self.id}/")

    def learner(self, seed: int, state: str | None) -> "DedicatedLearner":
        client = new_lora(self.context, self.client, seed)
        if state:
            client.load_state_with_optimizer(self._local(state)).result()
        return DedicatedLearner(self, client)

    def scorer(self, weights: Weights) -> "DedicatedLearner":
        client, saved = new_lora(self.context, self.client, seed=0), weights.state or weights.sampler or ""
        (client.load_adapter if "/models/" in saved else client.load_state)(self._local(saved)).result()
        return DedicatedLearner(self, client)

    def sampler(self, weights: Weights | None) -> sdk.SdkSampler:
        """A snapshot belongs to the job that wrote it, so saved weights go through this trainer."""
        if weights is None and self.serves_base:
            return new_sampler(self.context, self.client)
        loaded = self.scorer(weights) if weights else self.learner(0, None)  # a new LoRA changes nothing
        with contextlib.closing(loaded):
            return loaded.publish(f"b-{secrets.token_hex(3)}")

    def close(self, ending: Ending) -> None:
        try:
            live, margin_s = self.listed.live(), self.site.hosted.shutdown_margin
            if left := control.release(self.context.access.key, self.listed, live, margin_s / 2):
                self.context.calls.say(control.being_deleted(self.listed, left))
            elif live:
                self.context.calls.say("Fireworks confirms that the trainer and the deployment are released.")
        finally:
            if self.watchdog and self.watchdog.stdin:
                self.watchdog.stdin.close()  # it goes on with whatever is left
            if self.client:
                sdk.tidy(self.client.close, seconds=2)


@dataclass(frozen=True)
class DedicatedLearner:
    service: Dedicated
    client: Any

    def step(self, rows: Sequence[Row], adam: Optimizer, lr: float) -> Stepped:
        return sdk.step(types, self.client, rows, adam, lr, emit_grad_norm_metrics=True)

    def logprobs(self, tokens: list[int]) -> Sequence[float | None]:
        row = Row(tokens[:1], tokens[1:], [0.0] * (len(tokens) - 1))
        [output] = self.client.forward([sdk.datum(types, row)], "cross_entropy").result().loss_fn_outputs
        return list(output["logprobs"].data)

    def publish(self, name: str) -> sdk.SdkSampler:
        path = self.client.save_weights_for_sampler(name).result().path
        self.service.serves_base = False
        return new_sampler(self.service.context, self.service.client, model_path=path)

    def save(self, name: str, for_sampling: bool) -> Weights:
        """The trainer may store it as `step-N`, and only its reply says so."""
        stored = str(self.client.save_state(name).result().path).rstrip("/").rpartition("/")[2] or name
        if stored in self.service.saved:
            raise RunFailed(
                f"Fireworks has stored a second checkpoint of this trainer as {stored}, so the first may be lost. "
                "Train each teacher in a run of its own, and give it as a checkpoint."
            )
        self.service.saved.add(stored)
        return Weights(state=self.client.resolve_checkpoint_path(stored, source_job_id=self.service.id))

    def close(self) -> None:
        sdk.tidy(lambda: self.client.unload_model().result(), seconds=2)
