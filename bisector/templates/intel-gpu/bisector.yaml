# Tests a Python project against releases of Intel's GPU driver. The container swaps the
# user-mode driver. The kernel module comes from the host, and does not change.
version: 1
driver:
  # The releases, oldest first. To add one, such as 821.35 or 914.27, copy an entry and fill it in
  # from `apt-cache madison PACKAGE`. If Intel's repository lacks one of the pinned packages,
  # that release is untestable.
  versions:
    803.29:
      SUITE: jammy/lts/2350
      RUNTIME: intel-opencl-icd=23.43.27642.38-803~22.04 intel-level-zero-gpu=1.3.27642.38-803~22.04
        level-zero=1.14.0-744~22.04
      COMPILER: libigc1=1.0.15468.20-803~22.04 libigdfcl1=1.0.15468.20-803~22.04
        libigdgmm12=22.3.15-803~22.04
    # For the next two, the compiler's exact version is not known, so its build number selects it.
    914.33:
      SUITE: jammy
      RUNTIME: intel-opencl-icd=24.22.29735.27-914~22.04 intel-level-zero-gpu=1.3.29735.27-914~22.04
        libze1=1.17.6-914~22.04
      COMPILER: libigc1=*-914~22.04 libigdfcl1=*-914~22.04 libigdgmm12=*-914~22.04
    950.13:
      SUITE: jammy
      RUNTIME: intel-opencl-icd=24.26.30049.10-950~22.04 intel-level-zero-gpu=1.3.30049.10-950~22.04
        libze1=1.17.6-950~22.04
      COMPILER: libigc1=*-950~22.04 libigdfcl1=*-950~22.04 libigdgmm12=*-950~22.04
  # A package's version shows only the build number, such as the 914 of release 914.33.
  verify: dpkg-query --show intel-opencl-icd | grep -F -- "-${BISECTOR_DRIVER%%.*}~"
container:
  dockerfile: bisector.Dockerfile
  args:
    SUITE: ${SUITE}
    PACKAGES: ${RUNTIME} ${COMPILER}
  devices: [/dev/dri]
  groups: [/dev/dri/renderD*]
  mounts: [/dev/dri/by-path:/dev/dri/by-path]
env:
  PYTHONPATH: ${BISECTOR_SCRATCH}/site
  # A kernel compiled at another point must never run at this one.
  TRITON_CACHE_DIR: ${BISECTOR_SCRATCH}/triton
  NEO_CACHE_PERSISTENT: 0
build:
  run: python3 -m pip install --no-deps --no-build-isolation --target "$BISECTOR_SCRATCH/site" .
  timeout: 2h
test:
  runner: pytest
  run: python3 -m pytest  # call pytest directly: a wrapper's skip list would hide tests
  timeout: 10m
