ARG BASE=ubuntu:22.04
FROM ${BASE}
ENV DEBIAN_FRONTEND=noninteractive

# Add your project's dependencies here, so that all driver releases share this layer.
RUN apt-get update && apt-get install -y --no-install-recommends \
    ca-certificates cmake curl g++ git make python3-pip python3-pytest python3-setuptools python3-wheel
# Ubuntu 22.04's setuptools cannot read pyproject.toml, and would build an empty UNKNOWN-0.0.0.
RUN python3 -c 'import setuptools.config.pyprojecttoml' 2>/dev/null \
    || python3 -m pip install --upgrade packaging pip setuptools wheel

ARG REPOSITORY=https://repositories.intel.com/gpu
RUN curl -fsS "${REPOSITORY}/intel-graphics.key" -o /usr/share/keyrings/intel-graphics.asc

ARG SUITE
ARG PACKAGES
RUN echo "deb [signed-by=/usr/share/keyrings/intel-graphics.asc] ${REPOSITORY}/ubuntu ${SUITE} unified" \
        > /etc/apt/sources.list.d/intel-gpu.list \
    && apt-get update \
    && set -f && apt-get install -y --no-install-recommends --allow-downgrades ${PACKAGES:?}
