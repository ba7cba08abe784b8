# Tests a Python project on NVIDIA GPUs, against the tags of a CUDA image. The NVIDIA driver
# comes from the host, and does not change. If you use Git LFS, the host needs git-lfs.
# To see which tests on your skip list, here waives.txt, pass now:
#   bisector watch --state state --tests-from waives.txt --write-skiplist waives.txt
version: 1
driver:
  # Add your versions, oldest first. Each is the part of the image's tag that varies. If you use
  # `image` in place of `dockerfile` below, `tags: REGEX` can list them from the registry instead.
  versions: [12.6.1]
container:
  dockerfile: bisector.Dockerfile
  args:
    BASE: nvidia/cuda:${BISECTOR_DRIVER}-cudnn-devel-ubuntu24.04
  entrypoint: true  # NVIDIA's images set up their environment there
  gpus: all
  ipc: host
  ulimits: {memlock: -1, stack: 67108864}
env:
  PYTHONPATH: ${BISECTOR_SCRATCH}/site
  CUDA_CACHE_PATH: ${BISECTOR_SCRATCH}/cuda  # so that no point reuses another's JIT cache
# With -j and several GPUs, this runs one test at a time on each:
# slots: [{CUDA_VISIBLE_DEVICES: 0}, {CUDA_VISIBLE_DEVICES: 1}]
build:
  run: python3 -m pip install --no-deps --no-build-isolation --target "$BISECTOR_SCRATCH/site" .
  timeout: 3h
test:
  runner: pytest
  run: python3 -m pytest
  timeout: 30m
  startup: 10m  # extra time for imports and shared fixtures, such as loading a model
