"""In a Python with Gym's libraries, within an attempt: each task's first row through Gym's real servers.

They call each other's routes in this process. The engine answers with a thought that never ends in a reply.
"""

import asyncio
import importlib
import json
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import httpx
import yaml
from nemo_gym.server_utils import ServerClient
from pydantic import BaseModel

GYM = yaml.safe_load(Path("config.yaml").read_text())["env"]["nemo_gym"]
APPS, ASKED = {}, []


async def post(server_name, url_path, json, cookies=None):
    body = json.model_dump(exclude_unset=True, mode="json") if isinstance(json, BaseModel) else json
    async with httpx.AsyncClient(transport=httpx.ASGITransport(APPS[server_name]), base_url="http://gym") as client:
        reply = await client.post(url_path, json=body)
    assert reply.is_success, reply.text
    return SimpleNamespace(ok=True, cookies={}, read=reply.aread)


async def create_chat_completion(**body):
    ASKED.append(body["messages"])
    assert len(ASKED) < 10, "it keeps asking"
    tokens = {"prompt_token_ids": [1, 2], "generation_token_ids": [3], "generation_log_probs": [-0.5]}
    message = {"role": "assistant", "content": None, "reasoning": "hm", **tokens}
    choice = {"index": 0, "finish_reason": "stop", "message": message}
    return {"id": "0", "object": "chat.completion", "created": 0, "model": "base", "choices": [choice]}


def start(name, kind, folder, settings):
    module = importlib.import_module(f"{kind}.{folder}.app")
    own = [each for each in vars(module).values() if getattr(each, "__module__", "") == module.__name__]
    server = next(each for each in own if hasattr(each, "run_webserver"))
    client = MagicMock(spec=ServerClient, post=post, global_config_dict={})
    config = server.model_fields["config"].annotation(name=name, host="127.0.0.1", port=1, **settings)
    running = server(config=config, server_client=client)
    APPS[name] = running.setup_webserver()
    return running


async def main():
    root = Path(importlib.import_module("nemo_gym").__file__).parents[1]
    model = yaml.safe_load((root / GYM["config_paths"][0]).read_text())["policy_model"]["responses_api_models"]
    engine = {"base_url": "http://127.0.0.1:1/v1", "api_key": "none", "model": "base"}
    policy = start("policy_model", "responses_api_models", "vllm_model", model["vllm_model"] | engine)
    policy._clients = [SimpleNamespace(create_chat_completion=create_chat_completion)]
    for name, section in GYM.items():
        for kind, servers in section.items() if isinstance(section, dict) else ():
            start(name, kind, *next(iter(servers.items())))
    rows = {row["agent_ref"]["name"]: row for row in map(json.loads, Path("prompts.jsonl").read_text().splitlines())}
    found = {}
    for agent, row in rows.items():
        ASKED.clear()
        output = json.loads(await (await post(agent, "/run", row)).read())["response"]["output"]
        found[row["agent_ref"]["task"]] = {
            "asked": ASKED[:],
            "tokens": [each["generation_token_ids"] for each in output],
        }
    print(json.dumps(found))


asyncio.run(main())
