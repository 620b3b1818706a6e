FROM python:3.11-slim
RUN pip install --no-cache-dir tensorflow-cpu==2.22.0
WORKDIR /app
COPY *.py ./
