"""Finds this machine's devices in the catalogue, without opening them."""

import os
from typing import NamedTuple

from prejit.compiler.target import Target, catalogue
from prejit.errors import Error
from prejit.runtime.devices import gpus
from prejit.runtime.pjrt.drivers import tpu
from prejit.runtime.platforms import CPU, CUDA, TPU


class Machine(NamedTuple):
    """The best devices that there are. A CPU counts as two, so that collectives are tried."""

    platform: str
    chip: str
    devices: int
    description: str

    def target(self, *, all_devices: bool, with_host: bool) -> str:
        """The name of a target, or with the host, of a config."""
        target = Target(self.platform, self.chip)
        target = target.with_device_count(self.devices) if all_devices else target
        return f"{target}+{CPU}:native" if with_host else str(target)


def this_machine() -> Machine:
    """Its TPUs, or else its GPUs that are like the first, or else its CPU."""
    if chips := tpu.attached_chips():
        chip = Target(TPU, chips[0]).hardware
        devices = len(chips) * chip.devices_per_chip
        return Machine(TPU, chip.name, devices, f"{len(chips)} x {chip.device_kind}")
    if found := gpus.visible_gpus():
        name, architecture = found[0]
        named = (each.name for each in catalogue.chips(CUDA) if each.device_kind == name)
        if (usual := catalogue.find(CUDA, architecture)) is None:
            raise Error(f"prejit has no target for {name} ({architecture}). See `prejit targets`.")
        devices = next((at for at, gpu in enumerate(found) if gpu != found[0]), len(found))
        return Machine(CUDA, next(named, usual.name), devices, f"{devices} x {name}")
    if os.path.exists("/dev/nvidiactl") and os.environ.get("CUDA_VISIBLE_DEVICES") is None:
        raise Error(
            "This machine has NVIDIA's device files, but libcuda.so.1 does not load or shows no "
            "GPU. See what nvidia-smi says. To test the CPU instead, set CUDA_VISIBLE_DEVICES=''."
        )
    return Machine(CPU, "native", 2, "the CPU, since no GPU or TPU is visible")
