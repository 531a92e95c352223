"""TPUs: libtpu is loaded only once the PCI bus has shown a chip.

On any other machine libtpu would ask the cloud's metadata service where it is, and wait.
"""

import glob
import importlib
import os
from collections.abc import Sequence
from typing import Any

from prejit.runtime import plugins
from prejit.runtime.records import Requirements

ELASTIC = False
XLA_NAME = "tpu"

_GOOGLE = "0x1ae0"
_CHIPS = {"0x005e": "v4", "0x0062": "v5p", "0x0063": "v5e", "0x006f": "v6e", "0x0076": "7x"}
_DEVICES_PER_CHIP = {"7x": 2}


def attached_chips(bus: str = "/sys/bus/pci/devices") -> list[str]:
    """The generation of each TPU chip on this host."""
    chips = []
    for folder in sorted(glob.glob(os.path.join(bus, "*.0"))):
        with open(f"{folder}/vendor") as vendor, open(f"{folder}/device") as device:
            if vendor.read().strip() == _GOOGLE and (chip := _CHIPS.get(device.read().strip())):
                chips.append(chip)
    return chips


def obstacle(needs: Requirements, local_devices: int) -> str | None:
    """No TPU, another generation, or too few."""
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
    """The most chips."""
    return 2, local_devices


def create_client(local_devices: int, cluster: Any) -> Any:
    """Loads libtpu, which finds the rest of its slice by itself."""
    library = os.environ.get("TPU_LIBRARY_PATH")
    plugins.load_plugin("tpu", library or importlib.import_module("libtpu").get_library_path())
    return plugins.plugin_client("tpu", {}, cluster)


def provide_handlers(names: Sequence[str]) -> list[str]:
    """Everything that TPU code calls is inside libtpu."""
    return []
