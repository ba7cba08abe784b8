# Runs three tests against 22 releases of ptxas, NVIDIA's GPU assembler. No GPU is needed.
#   bisector drivers 12.0.76 12.9.86 -r recipes/ptxas/bisector.yaml [--no-container]
version: 1
folder: .
driver:
  versions: [
    12.0.76, 12.0.140, 12.1.66, 12.1.105, 12.2.91, 12.2.128, 12.2.140, 12.3.52, 12.3.103, 12.3.107,
    12.4.99, 12.4.131, 12.5.40, 12.5.82, 12.6.20, 12.6.68, 12.6.77, 12.6.85, 12.8.61, 12.8.93,
    12.9.41, 12.9.86,
  ]
  # The disassembler's version is fixed, so that any difference comes from the assembler.
  install: |
    python3 -m pip install --quiet --no-deps --target "$BISECTOR_DRIVER_DIR" \
      "nvidia-cuda-nvcc-cu12==$BISECTOR_DRIVER" nvidia-cuda-nvdisasm==13.5.76
  verify: ptxas --version | grep -F "V$BISECTOR_DRIVER"
container:
  dockerfile: ../../containers/python/Dockerfile
  args:
    BASE: ${BASE_IMAGE:-debian:12-slim}
  network: host
env:
  PATH: ${BISECTOR_DRIVER_DIR}/nvidia/cuda_nvcc/bin:${BISECTOR_DRIVER_DIR}/nvidia/cu13/bin:${PATH}
test:
  run: sh check.sh "$BISECTOR_TEST"
  ids: [abs_max, sm_100, control]
  timeout: 1m
