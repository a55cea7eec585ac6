"""Frees a GPU for a rollout server, whichever engine has filled it."""

import gc

import torch
from torch import Tensor, UntypedStorage

# Smaller ones may be a library's own, which it uses behind our back.
BYTES_MIN = 4096


class Parking:
    """Tensors keep their identity and lose their memory, so no engine has to know."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._parked: list[tuple[UntypedStorage, UntypedStorage]] = []

    def enter(self) -> None:
        gc.collect()
        # Wrappers such as DTensor have no memory of their own, and what they wrap is found too.
        tensors = [it for it in gc.get_objects() if type(it) in (Tensor, torch.nn.Parameter)]
        for tensor in tensors:
            if tensor.device != self._device or tensor.layout != torch.strided:
                continue
            storage = tensor.untyped_storage()
            if storage.nbytes() >= BYTES_MIN and storage.resizable():
                copy = UntypedStorage(storage.nbytes(), device="cpu").copy_(storage)
                self._parked.append((storage, copy))
                storage.resize_(0)
        if self._device.type == "cuda":
            torch.cuda.empty_cache()

    def leave(self) -> None:
        while self._parked:
            storage, copy = self._parked.pop()
            storage.resize_(copy.nbytes())
            storage.copy_(copy)
