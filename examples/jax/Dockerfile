FROM python:3.11-slim
RUN pip install --no-cache-dir jax==0.10.2
WORKDIR /app
COPY train.py .
