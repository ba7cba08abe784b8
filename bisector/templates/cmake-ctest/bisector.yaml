# A CMake project with CTest 3.21 or later, built with this machine's tools.
version: 1
# container: {dockerfile: bisector.Dockerfile}  # to keep the steps off the host
build:
  run: |
    cmake -B build -DCMAKE_BUILD_TYPE=Release -DBUILD_TESTING=ON
    cmake --build build --parallel "$(nproc)"
  timeout: 2h
test:
  runner: ctest
  run: ctest --test-dir build
  timeout: 10m
