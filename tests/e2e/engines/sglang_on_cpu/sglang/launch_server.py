"""Stands in for SGLang's server: a real model behind its routes, which gets weights only over gloo.

It refuses its second update after it has received it, which leaves the update open.
"""

import argparse
import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
import torch.distributed as dist
import transformers
from sglang.srt.utils import init_custom_process_group

parser = argparse.ArgumentParser()
for name in ("model-path", "host", "port"):
    parser.add_argument(f"--{name}")
flags, _ = parser.parse_known_args()
model = transformers.AutoModelForCausalLM.from_pretrained(flags.model_path).requires_grad_(False)
state = {"is_open": False, "updates": 0}


def log_probs(ids):
    return model(torch.tensor([ids])).logits[0].log_softmax(-1)


def generate(input_ids, **_):
    if isinstance(input_ids[0], int):
        rows = zip(log_probs(input_ids), input_ids[1:])
        tokens = [None, *([row[token].item(), token, None] for row, token in rows)]
        return {"meta_info": {"input_token_logprobs": tokens}}
    last = log_probs(input_ids[0])[-1]
    tokens = last.exp().multinomial(len(input_ids), replacement=True).tolist()
    end = {"finish_reason": {"type": "stop"}}
    return [
        {"meta_info": end | {"output_token_logprobs": [[last[it].item(), it, None]]}}
        for it in tokens
    ]


def init_weights_update_group(master_address, master_port, rank_offset, **options):
    address = f"tcp://{master_address}:{master_port}"
    init_custom_process_group(init_method=address, rank=rank_offset, **options)


def begin_weight_update():
    assert not state["is_open"]
    state["is_open"] = True


def update_weights_from_distributed(names, dtypes, shapes, group_name):
    assert state["is_open"]
    received = {}
    for name, dtype, shape in zip(names, dtypes, shapes):
        received[name] = torch.empty(shape, dtype=getattr(torch, dtype))
        dist.broadcast(received[name], src=0)
    state["updates"] += 1
    assert state["updates"] != 2, "the planted fault"
    model.load_state_dict(received, strict=False)


def end_weight_update():
    state["is_open"] = False


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, reply=None):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def do_GET(self):
        self.answer(200)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            assert self.headers["Authorization"] == f"Bearer {os.environ['SGLANG_ADMIN_API_KEY']}"
            self.answer(200, globals()[self.path[1:]](**body))
        except AssertionError as error:
            self.answer(400, str(error))


ThreadingHTTPServer((flags.host, int(flags.port)), Handler).serve_forever()
