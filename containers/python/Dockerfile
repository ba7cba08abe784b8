# Python and pip, for recipes whose drivers are wheels.
ARG BASE=debian:12-slim
FROM ${BASE}
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates python3-pip
# Trust the system's certificates, so that a base with a company's own works behind its proxy.
ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt
