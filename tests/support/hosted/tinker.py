"""Tinker's wire, as its SDK speaks it."""

import secrets

import numpy as np
from tinker.proto import tinker_public_pb2 as proto

from support.hosted.server import Service, route

_DTYPES = {proto.DTYPE_FLOAT32: np.float32, proto.DTYPE_INT64: np.int64}


def _packed(values, dtype):
    return np.asarray(values, dtype).tobytes()


class Tinker(Service):
    name, key = "tinker", "tml-only-for-tests-7c1d9e"
    first_entry = True
    """Whether a prompt's first token gets an entry among its log-probabilities. SkyRL's JAX backend leaves it out."""
    noise = 0.0

    def __init__(self, backend):
        super().__init__(backend)
        self.samplers, self.sessions, self.finished = {}, [], []
        self.bill = {"data": []}

    def checkpoint_path(self, model_id, name, for_sampler):
        return f"tinker://{model_id}/{'sampler_weights' if for_sampler else 'weights'}/{name}"

    @route(r"/api/v1/get_server_capabilities$")
    def capabilities(self, request):
        return {"supported_models": [{"model_name": "base", "max_context_length": 1024, "trainable": True}]}

    @route(r"/api/v1/create_session$")
    def create_session(self, request):
        self.sessions.append(secrets.token_hex(8))
        return {"session_id": self.sessions[-1]}

    @route(r"/api/v1/sessions/\w+/finish$")
    def finish(self, request):
        self.finished.append(request.body["reason"]["type"])
        return {}

    @route(r"/api/v1/create_model$")
    def create_model(self, request):
        body, lora = request.body, request.body["lora_config"]
        return self.new_lora(f"{body['session_id']}:train:{body['model_seq_id']}", lora["rank"], lora["seed"])

    @route(r"/api/v1/load_weights$")
    def load_weights(self, request):
        body = request.body
        model_id = f"{body['session_id']}:train:{body['model_seq_id']}"
        self.new_lora(model_id, self.backend.states[body["path"]]["rank"], 0)
        return self.later(self.load(self.loras[model_id], body["path"], body["optimizer"]))

    @route(r"/api/v1/get_info$")
    def get_info(self, request):
        return {"model_id": request.body["model_id"], "model_data": {"model_name": "base"}}

    @route(r"/api/v1/create_sampling_session$")
    def create_sampler(self, request):
        name = f"sampler-{next(self.ids)}"
        self.samplers[name] = request.body.get("model_path") or request.body["base_model"]
        assert self.samplers[name] in self.backend.served
        return {"sampling_session_id": name}

    @route(r"/api/v1/samplers/(.+)$")
    def get_sampler(self, request, name):
        return {"sampler_id": name, "base_model": "base"}

    @route(r"/api/v1/asample$")
    def sample(self, request):
        body = request.body
        assert body["num_samples"] == 1
        prompt = [token for chunk in body["prompt"]["chunks"] for token in chunk["tokens"]]
        model = self.samplers[body["sampling_session_id"]]
        answer = self.complete(model, prompt, body["sampling_params"], bool(body.get("prompt_logprobs")))

        def reply():
            completion, scores = answer.result()
            sequence = proto.SampledSequence(
                stop_reason=proto.STOP_REASON_STOP if completion.status == "stop" else proto.STOP_REASON_LENGTH,
                tokens=_packed(completion.tokens, np.int32),
                logprobs=_packed(completion.logprobs, np.float32),
            )
            noisy = [score - self.noise * (body["seq_id"] % 2) for score in scores or []]
            scored = _packed([np.nan] * self.first_entry + noisy, np.float32) if scores else b""
            return proto.SampleResponse(sequences=[sequence], prompt_logprobs=scored).SerializeToString()

        return self.later(reply) | {"sample_sequence_ids": [f"sequence-{next(self.ids)}"]}

    @route(r"/api/v1/forward_backward$")
    def forward_backward(self, request):
        asked = proto.ForwardBackwardRequest.FromString(request.body)
        data = [
            {
                "input": np.frombuffer(datum.model_input[0].encoded_text.tokens, np.int32).tolist(),
                **{name: np.frombuffer(t.dense, _DTYPES[t.dtype]).tolist() for name, t in datum.loss_fn_inputs.items()},
            }
            for datum in asked.data
        ]

        def work(lora):
            rows = self.forward(lora, data, asked.loss_fn, backward=not asked.forward_only)
            output = proto.ForwardBackwardOutput(loss_fn_output_type="ArrayRecord")
            tensor = output.loss_fn_outputs.add(num_datums=len(rows)).fields["logprobs"]
            tensor.dtype, tensor.data = proto.DTYPE_FLOAT32, _packed(np.concatenate(rows), np.float32)
            tensor.offsets = _packed(4 * np.cumsum([0, *map(len, rows)]), np.int64)
            return output.SerializeToString()

        return self.once(asked.model_id, asked.seq_id, work)

    @route(r"/api/v1/billing/usage/events$")
    def billing(self, request):
        return self.bill
