"""Identifies this machine, since results can differ by CPU or GPU model."""

import platform
import re
from functools import cache
from pathlib import Path

from bisector.model import Machine

_ACCELERATOR_CLASSES = ("0x03", "0x12")  # PCI: display controllers, processing accelerators


@cache
def this_machine() -> Machine:
    cpu = _field(Path("/proc/cpuinfo"), "model name") or platform.machine()
    gpus = _nvidia_models() or _pci_accelerators()
    return Machine(platform.node(), cpu, ", ".join(sorted(set(gpus))))


def _nvidia_models() -> list[str]:
    files = Path("/proc/driver/nvidia/gpus").glob("*/information")
    return [_field(file, "Model") for file in files]


def _pci_accelerators() -> list[str]:
    """Returns the vendor and device ID of each accelerator, such as "PCI 1002:740f"."""
    accelerators = []
    for device in Path("/sys/bus/pci/devices").glob("*"):
        if (device / "class").read_text().startswith(_ACCELERATOR_CLASSES):
            ids = [(device / part).read_text().strip()[2:] for part in ("vendor", "device")]
            accelerators.append("PCI " + ":".join(ids))
    return accelerators


def _field(file: Path, name: str) -> str:
    """Returns the value of the first "name: value" line in a file, or an empty string."""
    match = re.search(rf"(?m)^{name}\s*:\s*(.*)$", file.read_text()) if file.exists() else None
    return match[1] if match else ""
