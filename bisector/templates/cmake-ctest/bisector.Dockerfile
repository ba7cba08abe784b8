ARG BASE=debian:12-slim
FROM ${BASE}
ENV DEBIAN_FRONTEND=noninteractive

# Add your project's dependencies.
RUN apt-get update && apt-get install -y --no-install-recommends cmake g++ git make
