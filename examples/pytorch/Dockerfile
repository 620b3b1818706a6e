FROM python:3.11-slim
RUN pip install --no-cache-dir torch==2.13.0 numpy
WORKDIR /app
COPY train.py .
