# `docker compose up` starts MinIO on this machine's loopback, builds the job image and loads the sample.
name: mslaunch

x-keys: &keys
  MINIO_ROOT_USER: ${MINIO_ROOT_USER:-mslaunch}
  MINIO_ROOT_PASSWORD: ${MINIO_ROOT_PASSWORD:-mslaunch-local}

services:
  minio:
    # MinIO's own images were withdrawn from Docker Hub. This is Pigsty's maintained fork.
    image: ${MINIO_IMAGE:-pgsty/silo:RELEASE.2026-09-03T13-18-01Z}
    command: [server, /data, --console-address, ":9001"]
    environment:
      <<: *keys
      MINIO_UPDATE: "off"
    ports:
      - 127.0.0.1:${MINIO_PORT:-9000}:9000
      - 127.0.0.1:${MINIO_CONSOLE_PORT:-9001}:9001
    volumes:
      - store:/data

  sample:
    image: mslaunch-job
    pull_policy: never
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        BASE: ${JOB_BASE_IMAGE:-python:3.11}
        PACKAGES: ${JOB_PACKAGES:-}
    command: [python3, /load_sample.py, "minio:9000", /photos]
    environment: *keys
    volumes:
      - ./load_sample.py:/load_sample.py:ro,z
      - ../jobs/imagenet/photos:/photos:ro,z
    depends_on: [minio]

volumes:
  store:
