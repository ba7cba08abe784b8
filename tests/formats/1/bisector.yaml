version: 1
repo: .
driver:
  versions: {803.29: {PIN: a}, 914.20: {PIN: b}}
  default: 914.20
  install: ./install.sh
  verify: ./verify.sh
container:
  dockerfile: Dockerfile
  args: {PIN: "${PIN}"}
  user: root
  gpus: [{driver: nvidia, count: 1, capabilities: [gpu]}]
  devices: [/dev/dri]
  groups: [render]
  mounts: [./data:/data:ro]
  network: host
  ipc: host
  shm_size: 1g
  ulimits: {memlock: -1, nofile: {soft: 1024, hard: 4096}}
  memory: 8g
env: {PYTHONPATH: "${BISECTOR_DRIVER_DIR}"}
overlay: [tests/test_dot.py, "v2:tests/conftest.py"]
patches: [{file: old.patch, range: v1..v2}, {commit: abc1234, submodule: lib}]
pins: [{files: [llvm-hash.txt], repo: "https://git.example/llvm.git"}]
slots: [{CUDA_VISIBLE_DEVICES: 0}]
build: {run: make, timeout: 45m, incremental: true, inputs: [src], per_driver: false, confirm: false}
test:
  runner: pytest
  run: python -m pytest
  workdir: python
  ids: ["test_core.py::test_dot[int8]"]
  timeout: 5m
  startup: 10m
  isolate: true
  skip_codes: [100]
  repo: ../tests
  rev: main
  match: Mismatched
  metric: {pattern: 'latency: ([\d.]+)', better: higher, min_shift: 5%}
  collect: [watcher/*.log]
hooks: {activate_driver: ./on.sh, reset: ./reset.sh, health: ./health.sh, restore: ./off.sh}
