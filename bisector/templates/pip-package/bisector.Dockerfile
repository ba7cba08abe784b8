ARG BASE=python:3.11-slim
FROM ${BASE}

# Add your project's other dependencies.
RUN python3 -m pip install pytest
