ARG BASE
FROM ${BASE}
ENV DEBIAN_FRONTEND=noninteractive

RUN apt-get update && apt-get install -y --no-install-recommends \
    ccache cmake g++ git ninja-build python3-pytest
