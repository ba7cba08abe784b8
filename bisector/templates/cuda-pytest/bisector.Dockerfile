ARG BASE
FROM ${BASE}
ENV DEBIAN_FRONTEND=noninteractive

# Add your project's dependencies here, because the recipe's build does not download any.
RUN apt-get update && apt-get install -y --no-install-recommends \
    cmake g++ git make python3-pip python3-pytest python3-setuptools python3-wheel
