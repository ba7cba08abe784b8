# Intel GPUs. The container swaps the user-mode driver; the kernel module stays the host's.
version: 1
driver:
  # Oldest first. To add a release such as 821.35 or 914.27, copy a row and fill it in from
  # `apt-cache madison PACKAGE`. A pin that the repository lacks makes that release untestable.
  versions:
    803.29:
      SUITE: jammy/lts/2350
      RUNTIME: intel-opencl-icd=23.43.27642.38-803~22.04 intel-level-zero-gpu=1.3.27642.38-803~22.04
        level-zero=1.14.0-744~22.04
      COMPILER: libigc1=1.0.15468.20-803~22.04 libigdfcl1=1.0.15468.20-803~22.04
        libigdgmm12=22.3.15-803~22.04
    # The compiler's exact versions are not known for these two, so they go by build number.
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
  # Packages carry the build number only: 914, never 914.33.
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
  run: python3 -m pytest  # not a wrapper: one that applies a skip list hides the tests
  timeout: 10m
