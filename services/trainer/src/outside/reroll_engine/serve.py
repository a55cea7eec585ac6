"""Carries out the trainer service's orders. `wire.rs` defines them."""

import hashlib
import os
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor

from .engine import Engine, Launch
from .heads import Batch
from .parking import Parking
from .wire import Message, Refusal, Trainer


def choose_device(order: Message) -> torch.device:
    wants_gpus = order["wants_gpus"] or order["strategy"].startswith("megatron")
    if not (wants_gpus and torch.cuda.is_available()):
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    return device


def start(order: Message, device: torch.device) -> Engine:
    torch.set_num_threads(order["threads"])
    torch.manual_seed(order["seed"])
    # cuDNN's attention makes a plan for each new shape, and nearly every micro-batch has one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=timedelta(seconds=order["timeout_s"]))
    family, use = order["strategy"].split("_")
    launch = Launch(
        trains=use == "train",
        settings={name: value for name, value in order["settings"].items() if value is not None},
        model=order["model"],
        trust_remote_code=order["trust_remote_code"],
        dtype=torch.float32 if order["dtype"] == "fp32" else torch.bfloat16,
        device=device,
        lora=order["lora"],
    )
    try:
        engine = build(family, launch)
    # This is how the engines refuse a setting or a model.
    except (AssertionError, KeyError, NotImplementedError, TypeError, ValueError) as error:
        raise Refusal(f"{order['strategy']} cannot start: {error}") from error
    if order["checkpoint"]:
        engine.load(Path(order["checkpoint"]))
    return engine


def build(family: str, launch: Launch) -> Engine:
    if family == "deepspeed":
        os.environ.setdefault("DS_ACCELERATOR", launch.device.type)
        from .zero import Zero

        return Zero(launch)
    if family == "megatron":
        from .mcore import Megatron

        return Megatron(launch)
    if family == "hf":
        from .whole import Whole

        return Whole(launch)
    from .fsdp import Fsdp

    return Fsdp(launch)


def digest(engine: Engine) -> str:
    hashed = hashlib.sha256()
    for tensor in engine.own_weights():
        if tensor.numel():
            hashed.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
    return hashed.hexdigest()


def compute(engine: Engine, order: Message, trainer: Trainer, device: torch.device) -> None:
    def exchange(outputs: Tensor) -> Tensor | None:
        if engine.info.reports_outputs:
            trainer.report(outputs=outputs.flatten(1).tolist())
        if order["op"] == "score":
            return None
        return torch.tensor(trainer.order()["columns"], device=device).view(outputs.shape)

    packs = engine.info.packs
    batches = [Batch(rows, order["head"], device, packs=packs) for rows in order["batches"]]
    if order["op"] == "train":
        trainer.report(norm=engine.train(batches, exchange, order["adamw"]))
        return
    with torch.no_grad():
        engine.score(batches, exchange)
    trainer.report(done=None)


def serve(trainer: Trainer) -> None:
    order = trainer.order()
    device = choose_device(order)
    engine, parking = start(order, device), Parking(device)
    trainer.report(rank_info=asdict(engine.info))
    while True:
        order = trainer.order()
        parking.leave()
        match order["op"]:
            case "score" | "train":
                compute(engine, order, trainer, device)
                continue
            case "digest":
                trainer.report(digest=digest(engine))
                continue
            case "export":
                engine.export(Path(order["folder"]))
            case "save":
                Path(order["folder"]).mkdir(exist_ok=True)
                engine.save(Path(order["folder"]))
            case "park":
                parking.enter()
        trainer.report(done=None)
