# Any Debian or Ubuntu with micromamba will do. The recipe installs the compilers.
ARG BASE=mambaorg/micromamba:debian12-slim
FROM ${BASE}
USER root
ENV DEBIAN_FRONTEND=noninteractive

RUN apt-get update && apt-get install -y --no-install-recommends ccache cmake git make
