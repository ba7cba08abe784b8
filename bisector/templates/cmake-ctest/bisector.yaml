# Builds a CMake project with this machine's tools, and tests it with CTest 3.21 or later.
version: 1
# container: {dockerfile: bisector.Dockerfile}  # uncomment to run the steps in a container
build:
  run: |
    cmake -B build -DCMAKE_BUILD_TYPE=Release -DBUILD_TESTING=ON
    cmake --build build --parallel "$(nproc)"
  timeout: 2h
test:
  runner: ctest
  run: ctest --test-dir build
  timeout: 10m
