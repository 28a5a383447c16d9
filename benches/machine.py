"""The hardware and the versions that a run's figures belong to."""

import os
import platform
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import fatwood as fw

PEERS = ("safetensors", "ztensor", "torch", "numpy", "onnxruntime", "transformers", "diffusers", "timm")


def describe(folder: Path, packages: Iterable[str] = ("numpy",)) -> str:
    """One line for the report. `folder` is where the data files were."""
    gibibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    return (
        f"{_processor()}, {len(os.sched_getaffinity(0))} cores, {gibibytes:.0f} GiB, {_file_system(folder)}, "
        f"Linux {platform.release()}, transparent huge pages: {_huge_pages()}. "
        f"Python {platform.python_version()}, fatwood {fw.__version__}, {versions}."
    )


def _processor() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def _file_system(folder: Path) -> str:
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    kinds = {Path(point): kind for _, point, kind, *_ in mounts}
    folder = folder.resolve()
    return next((kinds[above] for above in (folder, *folder.parents) if above in kinds), "unknown file system")


def _huge_pages() -> str:
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    return setting.read_text().partition("[")[2].partition("]")[0] if setting.exists() else "none"
