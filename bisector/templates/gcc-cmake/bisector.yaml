# Tests a CMake project against GCC releases from conda-forge, on x86-64.
version: 1
driver:
  versions: [7.5.0, 8.4.0, 8.5.0, 9.3.0, 9.4.0, 9.5.0, 10.3.0, 10.4.0, 11.1.0]
  install: |
    micromamba create --yes --override-channels --channel conda-forge \
      --root-prefix "$BISECTOR_SCRATCH/mamba" --prefix "$BISECTOR_DRIVER_DIR/gcc" \
      "gxx_impl_linux-64=$BISECTOR_DRIVER"
  verify: test "$("$CC" -dumpfullversion)" = "$BISECTOR_DRIVER"
container:
  dockerfile: bisector.Dockerfile
  entrypoint: false  # the base image's entrypoint would activate its own conda environment
env:
  CC: ${BISECTOR_DRIVER_DIR}/gcc/bin/x86_64-conda-linux-gnu-gcc
  CXX: ${BISECTOR_DRIVER_DIR}/gcc/bin/x86_64-conda-linux-gnu-g++
  LDFLAGS: -Wl,-rpath,${BISECTOR_DRIVER_DIR}/gcc/lib
  CCACHE_DIR: ${BISECTOR_CACHE}/ccache
  CCACHE_COMPILERCHECK: string:${BISECTOR_DRIVER}
build:
  run: |
    cmake -B build -DCMAKE_BUILD_TYPE=Release \
      -DCMAKE_C_COMPILER_LAUNCHER=ccache -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
    cmake --build build --parallel "$(nproc)"
  timeout: 2h
test:
  # Each test ID is a script that compares the program's output with what is expected.
  # repo: ../your-tests  # a path or URL, if the scripts live in a repository of their own
  run: |
    export BUILD="$PWD/build"
    if [ -d "$BISECTOR_TESTS_DIR" ]; then cd "$BISECTOR_TESTS_DIR"; fi
    test -f "$BISECTOR_TEST" || exit 127
    bash "$BISECTOR_TEST"
  skip_codes: [100]
  timeout: 10m
