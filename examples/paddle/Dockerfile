FROM python:3.11-slim
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1
RUN pip install --no-cache-dir paddlepaddle==3.3.1 setuptools
WORKDIR /app
COPY train.py .
