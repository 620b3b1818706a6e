FROM python:3.11-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openmpi-bin libopenmpi-dev \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir mpi4py numpy
WORKDIR /app
COPY train.py .
