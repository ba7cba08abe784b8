"""Gives a point caches of its own.

A JIT often keys its cache by the kernel's source alone. In a shared cache, the kernel that the
first point compiled would answer for all the others, and afterwards for the user's own checkout.
"""

import os
from pathlib import Path

import platformdirs

from bisector.storage import home

# These name caches that lie outside XDG_CACHE_HOME, or that users often move elsewhere.
_JIT_VARIABLES = (
    *("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "NUMBA_CACHE_DIR"),
    *("PYTORCH_KERNEL_CACHE_PATH", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "TT_METAL_CACHE"),
    *("NEO_CACHE_DIR", "SYCL_CACHE_DIR", "AMD_COMGR_CACHE_DIR", "MIOPEN_CUSTOM_CACHE_DIR"),
    *("VLLM_CACHE_ROOT", "FLASHINFER_WORKSPACE_BASE", "TILELANG_CACHE_DIR", "WARP_CACHE_PATH"),
)
# Hatch keeps its environments here. By default, each point would leave one in the user's home.
_ENVIRONMENTS = ("HATCH_DATA_DIR",)
_ONLY_IF_SET = ("JAX_COMPILATION_CACHE_DIR",)  # setting it would turn the cache on
VARIABLES = ("XDG_CACHE_HOME", *_JIT_VARIABLES, *_ENVIRONMENTS, *_ONLY_IF_SET)

# These folders of ~/.cache stay shared. They hold downloads, or key each entry by all its inputs.
_STORES = (
    *("pip", "uv", "pypoetry/cache", "pypoetry/artifacts", "yarn", "ms-playwright", "bazelisk"),
    *("huggingface", "torch/hub", "whisper", "clip", "modelscope", "kagglehub"),
    *("ccache", "sccache", "bazel", "go-build"),
)


def empty(folder: Path, fallback_stores: Path | None) -> None:
    """Makes `folder` a set of empty caches, with links to the shared stores of downloads.

    A store that the user lacks is made in `fallback_stores`. If that is None, no store is linked.
    """
    home.remove_tree(folder)
    for name in VARIABLES:
        (folder / name.lower()).mkdir(parents=True)
    if fallback_stores is None:
        return
    for store in _STORES:
        target = platformdirs.user_cache_path() / store
        if not os.path.isdir(target):
            target = fallback_stores / store
            target.mkdir(parents=True, exist_ok=True)
        link = folder / "xdg_cache_home" / store
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(target)


def variables(folder: str, *, on_host: bool) -> dict[str, str]:
    """Returns the variables that send each cache into `folder`.

    A container keeps its ~/.cache, which is private already and may hold its image's models.
    """
    names = list(_JIT_VARIABLES)
    if on_host:
        names += ["XDG_CACHE_HOME", *_ENVIRONMENTS, *filter(os.environ.get, _ONLY_IF_SET)]
    return {name: f"{folder}/{name.lower()}" for name in names}
