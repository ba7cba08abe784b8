"""Which machine this is. Results can differ by CPU or GPU model."""

import platform
import re
from functools import cache
from pathlib import Path

from bisector.model import Machine

_ACCELERATOR_CLASSES = ("0x03", "0x12")  # PCI: display controllers, processing accelerators


@cache
def this_machine() -> Machine:
    cpu = _field(Path("/proc/cpuinfo"), "model name") or platform.machine()
    nvidia = Path("/proc/driver/nvidia/gpus").glob("*/information")
    gpus = [_field(file, "Model") for file in nvidia] or [
        "PCI " + ":".join((device / part).read_text().strip()[2:] for part in ("vendor", "device"))
        for device in Path("/sys/bus/pci/devices").glob("*")
        if (device / "class").read_text().startswith(_ACCELERATOR_CLASSES)
    ]
    return Machine(platform.node(), cpu, ", ".join(sorted(set(gpus))))


def _field(file: Path, name: str) -> str:
    match = re.search(rf"(?m)^{name}\s*:\s*(.*)$", file.read_text()) if file.exists() else None
    return match[1] if match else ""
