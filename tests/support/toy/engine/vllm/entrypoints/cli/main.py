"""In place of `vllm serve`: it says which GPUs it was given, and answers every problem with 1."""

import argparse
import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser()
for flag in ("--served-model-name", "--host", "--port", "--tensor-parallel-size"):
    parser.add_argument(flag)
given, _ = parser.parse_known_args()


class Handler(BaseHTTPRequestHandler):
    def _send(self, reply):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def do_GET(self):
        self._send({"data": [{"id": given.served_model_name, "owned_by": "vllm"}]})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        message = {"role": "assistant", "content": "</think><answer>1</answer>"}
        usage = {"prompt_tokens": 9, "completion_tokens": 5}
        self._send({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage})


gpus = os.environ["CUDA_VISIBLE_DEVICES"]
print(f"Serving {given.served_model_name} at TP{given.tensor_parallel_size} on {gpus}", flush=True)
ThreadingHTTPServer((given.host, int(given.port)), Handler).serve_forever()
