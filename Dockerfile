# The operator's image. Build it with `docker build -t IMAGE .`

# MPI launchers copy this kubectl into images of any kind, so it must be statically linked. It
# should be within one minor version of the cluster.
ARG KUBECTL_IMAGE=registry.k8s.io/kubectl:v1.34.1
ARG PYTHON_IMAGE=python:3.11-slim

FROM ${KUBECTL_IMAGE} AS kubectl

FROM ${PYTHON_IMAGE} AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
# pip compiles what it installs, which a read-only root would not let Python do later.
RUN python -m venv --without-pip /opt/drawbar \
    && pip --python /opt/drawbar/bin/python install --no-cache-dir .

FROM ${PYTHON_IMAGE}
COPY --from=kubectl /bin/kubectl /usr/local/bin/kubectl
COPY --from=build /opt/drawbar /opt/drawbar
ENV PATH=/opt/drawbar/bin:$PATH PYTHONUNBUFFERED=1
# By number, or the kubelet cannot tell that it is not root.
USER 65532:65532
ENTRYPOINT ["drawbar"]
CMD ["operator"]
