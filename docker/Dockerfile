# The job image. From the project's root:
#     docker build -f docker/Dockerfile -t mslaunch-job --build-arg PACKAGES="mindspore numpy<2" .
# The full Python image has the compiler and libjpeg-turbo that the fast decoder is built with.
ARG BASE=python:3.11
FROM ${BASE}

ARG PACKAGES=""
COPY . /tmp/mslaunch
RUN python3 -m pip install --no-cache-dir /tmp/mslaunch minio ${PACKAGES} \
    && rm -rf /tmp/mslaunch \
    && install -d -m 1777 /cache
