# Three releases of Clang, and the Python that `bisector compiler` runs its wrapper with.
ARG BASE=debian:12-slim
FROM ${BASE}
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        clang-14 clang-15 clang-16 libc6-dev python3
