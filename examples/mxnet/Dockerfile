FROM python:3.11
RUN pip install --no-cache-dir mxnet==1.9.1 numpy==1.23.5
WORKDIR /app
COPY train.py .
