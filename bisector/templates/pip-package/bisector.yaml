# Tests a Python project against the releases of one package, which PACKAGE names below.
# Your other dependencies, and pytest, come from the Python environment that is active.
version: 1
driver:
  versions: [1.25.0, 2.3.0, 2.4.6]  # oldest first; `pip index versions PACKAGE` lists them all
  install: |
    python3 -m pip install --no-deps --only-binary :all: --target "$BISECTOR_DRIVER_DIR" \
      "$PACKAGE==$BISECTOR_DRIVER"
  verify: |
    python3 -c 'import importlib.metadata as m, sys; print(m.version(sys.argv[1]))' "$PACKAGE" |
      grep -Fx "$BISECTOR_DRIVER"
# container: {dockerfile: bisector.Dockerfile}  # uncomment to run the steps in a container
env:
  PACKAGE: numpy
  PYTHONPATH: ${BISECTOR_DRIVER_DIR}:${BISECTOR_SCRATCH}/site
build:
  run: python3 -m pip install --no-deps --target "$BISECTOR_SCRATCH/site" .
test:
  runner: pytest
  run: python3 -m pytest
  timeout: 10m
