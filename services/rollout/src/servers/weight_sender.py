"""Broadcasts a policy's weights to one server over NCCL, through that server's own routes.

It runs in the server's Python environment, on a GPU that the server does not use. The first request
makes the process group. After any failure the rollout service starts a new process.
"""

import argparse
import functools
import hmac
import json
import os
import socket
import threading
import traceback
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from safetensors import safe_open
from torch import Tensor

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
#: SGLang makes room for all the tensors of a request before it loads the first.
BUCKET_BYTES = 1 << 29


def tensors(folder: str, device: str) -> Iterator[tuple[str, Tensor]]:
    for path in sorted(Path(folder).glob("*.safetensors")):
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118
                yield name, file.get_tensor(name).to(device)


def buckets(folder: str) -> Iterator[dict[str, Tensor]]:
    bucket: dict[str, Tensor] = {}
    for name, tensor in tensors(folder, DEVICE):
        if bucket and sum(it.nbytes for it in (*bucket.values(), tensor)) > BUCKET_BYTES:
            yield bucket
            bucket = {}
        bucket[name] = tensor
    yield bucket


class Target:
    """A server with `ranks` GPUs, and the address at which they meet this process."""

    def __init__(self, url: str, key: str | None, ranks: int, host: str) -> None:
        self.url, self.key, self.host, self.world_size = url, key, host, 1 + ranks
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, 0), family=family) as free:
            self.port = free.getsockname()[1]

    def post(self, route: str, **body: Any) -> None:
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.key}"}
        request = urllib.request.Request(self.url + route, json.dumps(body).encode(), headers)
        try:
            urllib.request.urlopen(request).close()
        except urllib.error.HTTPError as error:
            raise RuntimeError(f"{route} gave {error.code}: {error.read(400)!r}") from error

    def post_beside(self, collective: Callable[[], Any], route: str, **body: Any) -> Any:
        """A server that refuses never joins in, so its reply is awaited and not the collective."""
        results = []
        thread = threading.Thread(target=lambda: results.append(collective()), daemon=True)
        thread.start()
        self.post(route, **body)
        thread.join()
        return results.pop()


class Sglang:
    def __init__(self, target: Target) -> None:
        from sglang.srt.utils import init_custom_process_group

        self.target, self.name = target, f"reroll-{os.getpid()}-{target.port}"
        backend = "nccl" if DEVICE == "cuda" else "gloo"
        common = {"world_size": target.world_size, "group_name": self.name, "backend": backend}
        host = f"[{target.host}]" if ":" in target.host else target.host
        self.group = target.post_beside(
            lambda: init_custom_process_group(
                init_method=f"tcp://{host}:{target.port}", rank=0, **common
            ),
            "/init_weights_update_group",
            master_address=target.host,
            master_port=target.port,
            rank_offset=1,
            **common,
        )

    def send(self, folder: str) -> None:
        try:
            self.target.post("/begin_weight_update")
        except RuntimeError:
            # An earlier process may have ended in the middle of an update.
            self.target.post("/end_weight_update")
            self.target.post("/begin_weight_update")
        for bucket in buckets(folder):
            self.target.post_beside(
                functools.partial(self.broadcast, bucket),
                "/update_weights_from_distributed",
                names=list(bucket),
                dtypes=[str(it.dtype).removeprefix("torch.") for it in bucket.values()],
                shapes=[it.shape for it in bucket.values()],
                group_name=self.name,
            )
        self.target.post("/end_weight_update")

    def broadcast(self, bucket: dict[str, Tensor]) -> None:
        for tensor in bucket.values():
            dist.broadcast(tensor, src=0, group=self.group)


class Vllm:
    """vLLM brings the sending side too. It calls the routes from `/init_weight_transfer_engine` on."""

    def __init__(self, target: Target) -> None:
        self.target, self.folder = target, ""

    @functools.cached_property
    def engine(self) -> Any:
        from vllm.distributed import weight_transfer as transfer
        from vllm.distributed.weight_transfer.nccl_engine import NCCLTrainerInitInfo

        sender, target = self, self.target

        class Source(transfer.WeightSource):
            @functools.cached_property
            def metadata(self) -> list[Any]:
                found = tensors(sender.folder, "cpu")
                return [transfer.ParamMeta(name, it.dtype, it.shape) for name, it in found]

            def iter_full(self) -> Iterator[tuple[str, Tensor]]:
                return tensors(sender.folder, DEVICE)

        # Packing would take 2 GiB of a GPU that the trainer needs.
        meeting = NCCLTrainerInitInfo(
            target.host, target.port, target.world_size, packed=False, rank=0
        )
        client = transfer.HTTPVLLMWeightSyncClient(target.url)
        return transfer.WeightTransferTrainerFactory.trainer_init(
            meeting, client=client, source=Source()
        )

    def send(self, folder: str) -> None:
        self.folder = folder
        self.target.post("/pause?mode=abort&clear_cache=true")
        self.engine.send_weights()
        self.target.post("/resume")


def main() -> None:
    parser = argparse.ArgumentParser()
    for name, kind in [("engine", str), ("host", str), ("port", int), ("ranks", int)]:
        parser.add_argument(f"--{name}", type=kind)
    flags = parser.parse_args()
    signature = f"Bearer {os.environ['REROLL_SERVER_KEY']}".encode()
    # The server is on the run's own network.
    os.environ["no_proxy"] = "*"

    @functools.cache
    def sender(url: str, key: str | None) -> Sglang | Vllm:
        target = Target(url, key, flags.ranks, flags.host)
        return Sglang(target) if flags.engine == "sglang" else Vllm(target)

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status: int, text: str = "") -> None:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        def do_GET(self) -> None:
            self.answer(200)

        def do_POST(self) -> None:
            if not hmac.compare_digest(self.headers.get("Authorization", "").encode(), signature):
                return self.answer(401, "the key is wrong")
            order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            try:
                sender(order["url"], order["key"]).send(order["folder"])
            except Exception as error:  # noqa: BLE001
                traceback.print_exc()
                return self.answer(500, f"{type(error).__name__}: {error}")
            return self.answer(200)

    ThreadingHTTPServer.address_family = socket.AF_INET6 if ":" in flags.host else socket.AF_INET
    ThreadingHTTPServer((flags.host, flags.port), Handler).serve_forever()


if __name__ == "__main__":
    main()
