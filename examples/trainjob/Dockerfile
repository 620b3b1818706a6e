FROM python:3.11-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends openmpi-bin libopenmpi-dev openssh-server \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 --password '*' trainer
RUN pip install --no-cache-dir torch==2.13.0 jax==0.10.2 xgboost-cpu==3.2.0 mpi4py numpy
WORKDIR /app
COPY *.py .
