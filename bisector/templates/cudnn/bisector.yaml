# Tests a Bazel project with GoogleTest against cuDNN versions. The NVIDIA driver comes from
# the host, and does not change.
version: 1
driver:
  # Package versions, oldest first. `apt-cache madison libcudnn9-cuda-12` lists more.
  versions: [9.1.0.70-1, 9.2.1.18-1, 9.3.0.75-1, 9.5.1.17-1, 9.7.0.66-1, 9.10.2.21-1]
  verify: dpkg-query --show libcudnn9-cuda-12 | grep -F "$BISECTOR_DRIVER"
container:
  dockerfile: bisector.Dockerfile
  args:
    CUDNN: ${BISECTOR_DRIVER}
  entrypoint: true  # NVIDIA's images set up their environment there
  gpus: all
env:
  TARGET: tests  # your cc_test, in the root package
build:
  # Tests may link cuDNN statically, so each version gets a build of its own.
  per_driver: true
  run: bazel --batch --output_base="$BISECTOR_SCRATCH/bazel" build "//:$TARGET"
  timeout: 2h
test:
  runner: gtest
  # The seed is fixed, because some suites derive the names of their tests from it.
  run: bazel-bin/$TARGET --gtest_random_seed=1
  timeout: 10m
