"""TPUs: libtpu is loaded only once the PCI bus has shown a chip.

On any other machine libtpu would ask the cloud's metadata service where it is, and wait.
"""

import glob
import importlib
import os
from collections.abc import Sequence
from typing import Any

from prejit.compat import jaxlib_plugins
from prejit.runtime.format.records import Requirements

ELASTIC = False
XLA_NAME = "tpu"

_GOOGLE = "0x1ae0"
_CHIPS = {"0x005e": "v4", "0x0062": "v5p", "0x0063": "v5e", "0x006f": "v6e", "0x0076": "7x"}
_DEVICES_PER_CHIP = {"7x": 2}
_LAUNCH_BARRIER = "--xla_tpu_use_enhanced_launch_barrier"


def attached_chips(bus: str = "/sys/bus/pci/devices") -> list[str]:
    """The generation of each TPU chip on this host."""
    chips = []
    for folder in sorted(glob.glob(os.path.join(bus, "*.0"))):
        with open(f"{folder}/vendor") as vendor, open(f"{folder}/device") as device:
            if vendor.read().strip() == _GOOGLE and (chip := _CHIPS.get(device.read().strip())):
                chips.append(chip)
    return chips


def obstacle(needs: Requirements, local_devices: int) -> str | None:
    """Why it cannot run: no TPU, another generation, or too few."""
    return compare(needs, local_devices, attached_chips())


def compare(needs: Requirements, local_devices: int, chips: Sequence[str]) -> str | None:
    """Why those chips cannot run the code, if they cannot."""
    if not chips:
        return "no TPU is attached"
    if not needs.chip.endswith(chips[0]):
        return f"it is for TPU {needs.chip}, and this machine has TPU {chips[0]}"
    attached = len(chips) * _DEVICES_PER_CHIP.get(chips[0], 1)
    if attached < local_devices:
        return f"it needs {local_devices} TPU devices on each host, and {attached} are attached"
    return None


def fitness(needs: Requirements, local_devices: int) -> tuple[int, ...]:
    """Prefers the most chips."""
    return 2, local_devices


def is_present() -> bool:
    """Whether the PCI bus shows a chip."""
    return bool(attached_chips())


def load_software(needs: Requirements) -> None:
    """All that TPU code calls is inside libtpu."""


def partial_devices(ids: Sequence[int]) -> None:
    """libtpu opens every chip that its variables allow."""


def misfit(needs: Requirements, devices: Sequence[Any]) -> str | None:
    """Refuses another shape of slice, since collectives are compiled for the chips' wiring."""
    _, _, layout, *several = needs.target.split(":")
    slices: dict[int, list[Sequence[int]]] = {}
    for device in devices:
        slices.setdefault(getattr(device, "slice_index", 0), []).append(device.coords)
    for chips in slices.values():
        sides = [max(axis) - min(axis) + 1 for axis in zip(*chips, strict=True)]
        while len(sides) > layout.count("x") + 1 and sides[-1] == 1:
            sides.pop()
        shape = "x".join(map(str, sides))
        if [shape, str(len(slices))] != [layout, *(several or ["1"])]:
            found = f"tpu:{needs.chip}:{shape}" + (f":{len(slices)}" if len(slices) > 1 else "")
            return f"it is wired for {needs.target}, and its devices here span {found}"
    return None


def create_client(local_devices: int, cluster: Any) -> Any:
    """Loads libtpu, which finds the rest of its slice by itself."""
    flags = os.environ.get("LIBTPU_INIT_ARGS", "")
    if _LAUNCH_BARRIER not in flags:  # As importing jax does. libtpu reads it as it starts.
        os.environ["LIBTPU_INIT_ARGS"] = f"{flags} {_LAUNCH_BARRIER}=true"
    library = os.environ.get("TPU_LIBRARY_PATH")
    jaxlib_plugins.load_plugin(
        "tpu", library or importlib.import_module("libtpu").get_library_path()
    )
    advice = "Stop any other process that uses this host's TPUs"
    return jaxlib_plugins.plugin_client(
        "tpu", jaxlib_plugins.options_from_jax("tpu"), cluster, advice
    )


def provide_handlers(names: Sequence[str]) -> list[str]:
    """Everything that TPU code calls is inside libtpu."""
    return []
