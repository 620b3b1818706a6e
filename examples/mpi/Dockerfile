FROM python:3.11-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openmpi-bin libopenmpi-dev openssh-server \
    && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_* \
    && pip install --no-cache-dir mpi4py numpy
# Only ssh.yaml needs SSH. Its keys are mounted read-only, and belong to root.
RUN useradd --create-home --uid 1000 --password '*' trainer \
    && printf 'StrictModes no\nPidFile none\n' > /etc/ssh/sshd_config \
    && printf 'Port 2222\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n' > /etc/ssh/ssh_config
WORKDIR /app
COPY train.py .
