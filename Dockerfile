FROM python:3.14-slim

WORKDIR /source
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt . \
    && useradd --uid 10001 --create-home engine \
    && install --directory --owner engine /data

USER 10001
WORKDIR /data
ENV ENGINE_DATA_DIR=/data PYTHONUNBUFFERED=1
VOLUME /data
ENTRYPOINT ["engine"]
CMD ["worker"]
