# A Python project on NVIDIA GPUs, across image tags. The NVIDIA driver stays the host's.
# Git LFS files are fetched at checkout, which takes git-lfs on the host.
# To see which waived tests pass now:
#   bisector watch --state state --tests-from waives.txt --write-skiplist waives.txt
version: 1
driver:
  # The part of the tag that varies, oldest first: add yours. With `image` in place of
  # `dockerfile` below, `tags: REGEX` takes them from the registry.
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
  CUDA_CACHE_PATH: ${BISECTOR_SCRATCH}/cuda  # no JIT cache from another point
# slots: [{CUDA_VISIBLE_DEVICES: 0}, {CUDA_VISIBLE_DEVICES: 1}]  # for -j: one test run on each
build:
  run: python3 -m pip install --no-deps --no-build-isolation --target "$BISECTOR_SCRATCH/site" .
  timeout: 3h
test:
  runner: pytest
  run: python3 -m pytest
  timeout: 30m
  startup: 10m  # imports and shared fixtures, such as loading a model
