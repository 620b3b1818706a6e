FROM python:3.11-slim
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1
RUN pip install --no-cache-dir xgboost-cpu==3.2.0 lightgbm==4.6.0
WORKDIR /app
COPY *.py ./
