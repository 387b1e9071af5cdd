"""Fireworks's wire, as its SDK speaks it: serverless, dedicated, and the resources of an account."""

import json
import secrets

from support.hosted.server import Service, route

_RESOURCE = r"/v1/(accounts/test/(?:rlorTrainerJobs|deployments)/[\w-]+)$"


class Fireworks(Service):
    name, key = "fireworks", "fw_only_for_tests_4b8a2f"
    trainer_state = "JOB_STATE_RUNNING"
    after_delete = None
    """The states in which a delete leaves a trainer and a deployment. None removes them at once."""
    gives_sft_logprobs = True
    """The SDK says that they may be left out."""

    def __init__(self, backend):
        super().__init__(backend)
        self.sessions, self.jobs, self.hot_loaded = set(), {}, None
        self.resources = {}
        """What bills, by name."""
        self.on_create = lambda name: None

    def checkpoint_path(self, model_id, name, for_sampler):
        if job := self.jobs[model_id]:
            return name if for_sampler else f"cross_job://{job}/step-{next(self.ids)}"  # the SDK says it may rename
        return f"test/{model_id.partition(':')[0]}/{name}"

    @route(r"GET /v1/accounts$")
    def accounts(self, request):
        return {"accounts": [{"name": "accounts/test"}]}

    @route(r"(serverless)?/api/v1/create_session$")
    def create_session(self, request, serverless):
        session = f"ts-{secrets.token_hex(8)}" if serverless else secrets.token_hex(8)
        self.sessions |= {session} if serverless else set()
        return {"session_id": session}

    @route(r"DELETE /v1/accounts/test/trainingSessions/(.+)$")
    def delete_session(self, request, session):
        self.sessions.remove(session)
        return {}

    @route(r"(?:rlorTrainerJobs/test/([\w-]+)|serverless)/api/v1/create_model$")
    def create_model(self, request, job):
        model_id, lora = (
            f"run-{secrets.token_hex(16)}:train:{request.body['model_seq_id']}",
            request.body["lora_config"],
        )
        self.jobs[model_id] = job
        return self.new_lora(model_id, lora["rank"], lora["seed"], alpha=lora["alpha"])

    @route(r"/api/v1/unload_model$")
    def unload_model(self, request):
        del self.loras[request.body["model_id"]]
        return self.later({"model_id": request.body["model_id"]})

    @route(r"/api/v1/load_weights$")
    def load_weights(self, request):
        body, job = request.body, self.jobs[request.body["model_id"]]
        assert not body["path"].startswith(f"cross_job://{job}/")  # which may miss what is still on the trainer
        path = body["path"] if "/" in body["path"] else f"cross_job://{job}/{body['path']}"
        return self.once(body["model_id"], body["seq_id"], lambda lora: self.load(lora, path, body["optimizer"]))

    @route(r"/api/v1/load_adapter$")
    def load_adapter(self, request):
        """The miniature's teachers are whole models, so the LoRA keeps adding nothing, to another base."""
        body = request.body

        def work(lora):
            lora.frozen = self.backend.served[body["adapter_path"].rpartition("/")[2]]
            return {"model_id": body["model_id"], "adapter_path": body["adapter_path"]}

        return self.once(body["model_id"], body["seq_id"], work)

    @route(r"/api/v1/(forward(?:_backward)?)$")
    def forward_backward(self, request, kind):
        asked = request.body[f"{kind}_input"]
        data = [
            {
                "input": datum["model_input"]["chunks"][0]["tokens"],
                **{name: tensor["data"] for name, tensor in datum["loss_fn_inputs"].items()},
            }
            for datum in asked["data"]
        ]

        def work(lora):
            rows = self.forward(lora, data, asked["loss_fn"], backward=kind != "forward")
            outputs = [{"logprobs": {"data": row, "dtype": "float32", "shape": [len(row)]}} for row in rows]
            if kind != "forward" and asked["loss_fn"] == "cross_entropy" and not self.gives_sft_logprobs:
                outputs = [{} for _ in rows]
            return {"loss_fn_output_type": "ArrayRecord", "loss_fn_outputs": outputs, "metrics": {}}

        return self.once(request.body["model_id"], request.body["seq_id"], work)

    @route(r"/api/v1/create_sampling_route$")
    def sampling_route(self, request):
        return {}

    def _weights(self, model):
        if "/deployments/" in model:
            assert model in self.resources
            return self.hot_loaded or "base"
        if "/checkpoints/" in model:
            return model.partition("/checkpoints/")[2]
        return model.partition("/trainingSamplers/accounts/test/models/")[2] or "base"

    @route(r"/inference/v1/completions$")
    def completions(self, request):
        body, prompt = request.body, request.body["prompt"]
        completion, scores = self.complete(self._weights(body["model"]), prompt, body, bool(body.get("echo"))).result()
        tokens = (prompt if scores else []) + completion.tokens
        logprobs = ([0.0, *scores] if scores else []) + completion.logprobs
        content = [
            {"token_id": token, "logprob": logprob, "sampling_logprob": logprob}
            for token, logprob in zip(tokens, logprobs, strict=True)
        ]
        choice = {"token_ids": tokens, "prompt_token_ids": prompt, "finish_reason": completion.status}
        return f"data: {json.dumps({'choices': [choice | {'logprobs': {'content': content}}]})}\n\ndata: [DONE]\n\n"

    @route(r"GET /v1/(accounts/\w+/trainingShapes/[\w-]+)/versions$")
    def shape(self, request, name):
        snapshot = {
            "acceleratorType": "NVIDIA_B200_180GB",
            "acceleratorCount": 4,
            "maxSupportedContextLength": 1024,
            "deploymentShapeVersion": "accounts/test/deploymentShapes/small/versions/1",
            "trainerMode": "LORA_TRAINER",
        }
        return {"trainingShapeVersions": [{"name": f"{name}/versions/1", "snapshot": snapshot}]}

    @route(r"POST /v1/(accounts/test/(rlorTrainerJobs|deployments))$")
    def create(self, request, collection, kind):
        is_deployment = kind == "deployments"
        name = f"{collection}/{request.query['deploymentId' if is_deployment else 'rlorTrainerJobId']}"
        self.on_create(name)
        self.hot_loaded = None
        self.resources[name] = request.body | {"name": name, "state": "READY" if is_deployment else self.trainer_state}
        return self.resources[name]

    @route(f"(GET|DELETE) {_RESOURCE}")
    def resource(self, request, method, name):
        if name not in self.resources:
            return 404, {"error": "not found"}
        if method == "DELETE" and self.after_delete:
            state = self.after_delete["/deployments/" in name]
            if self.resources[name]["state"] == state:
                return 409, {"error": "already deleted"}
            self.resources[name]["state"] = state
            return {}
        return self.resources.pop(name) if method == "DELETE" else self.resources[name]

    @route(r"/hot_load/v1/models/hot_load$")
    def hot_load(self, request):
        self.hot_loaded = request.body["identity"] if request.body else self.hot_loaded
        return {"replicas": [{"readiness": True, "current_snapshot_identity": self.hot_loaded}]}
