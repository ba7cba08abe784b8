# The base image must have NVIDIA's package repository set up, as NVIDIA's own images do.
ARG BASE=nvidia/cuda:12.6.1-cudnn-devel-ubuntu24.04
FROM ${BASE}
ENV DEBIAN_FRONTEND=noninteractive \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates g++ git libgtest-dev
# Bazelisk runs the Bazel that each commit's .bazelversion asks for.
RUN command -v bazel \
    || { apt-get install -y --no-install-recommends npm && npm install --global @bazel/bazelisk; }

# From cuDNN 9.10 on, the headers are a package of their own.
ARG CUDNN
RUN apt-get update \
    && headers=$(apt-cache madison libcudnn9-headers-cuda-12 | grep -F " ${CUDNN:?} " || true) \
    && apt-get install -y --no-install-recommends --allow-downgrades --allow-change-held-packages \
        "libcudnn9-cuda-12=${CUDNN}" "libcudnn9-dev-cuda-12=${CUDNN}" \
        ${headers:+"libcudnn9-headers-cuda-12=${CUDNN}"}
