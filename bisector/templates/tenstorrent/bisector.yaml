# Tests a project on Tenstorrent boards, against the tags of your image. The kernel driver,
# the firmware and the hugepages come from the host.
version: 1
driver:
  versions: [previous, current]  # the tags of your image, oldest first
container:
  dockerfile: bisector.Dockerfile
  args:
    BASE: registry.example/your-image:${BISECTOR_DRIVER}
  devices: [/dev/tenstorrent]
  mounts: [/dev/hugepages-1G:/dev/hugepages-1G]
env:
  TT_METAL_CACHE: ${BISECTOR_SCRATCH}/kernels  # so that no point reuses another's kernels
  CCACHE_DIR: ${BISECTOR_CACHE}/ccache
  # TT_METAL_WATCHER: 10  # writes the log that is collected below, but can mask a hang
build:
  run: |
    cmake -B build -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
    cmake --build build
  timeout: 2h
test:
  runner: pytest
  run: python3 -m pytest
  timeout: 5m  # a test that takes longer has hung, which is a failure
  collect: [generated/watcher/*.log]
hooks:
  reset: tt-smi -r
  # To search firmware versions, list them under `driver`, give the image a fixed tag, and add:
  # activate_driver: ./flash-firmware.sh "$BISECTOR_DRIVER"
  # restore: ./flash-firmware.sh YOUR_USUAL_VERSION
