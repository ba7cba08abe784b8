# Finds a miscompile by Clang's loop vectorizer, among the Clang releases that Debian 12 has.
#   bisector drivers 14 16 -r recipes/clang/bisector.yaml [--no-container]
#   bisector compiler 14 15 -r recipes/clang/bisector.yaml [--no-container]
version: 1
folder: .
driver:
  versions:
    14: {CC: clang-14}
    15: {CC: clang-15}
    16: {CC: clang-16}
container:
  dockerfile: ../../containers/clang/Dockerfile
  args:
    BASE: ${BASE_IMAGE:-debian:12-slim}
  network: host
build:
  run: $CC -O2 fold.c -o fold
test:
  run: ./fold
  timeout: 1m
