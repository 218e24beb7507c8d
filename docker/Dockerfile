# The job image. From the project's root:
#     docker build -f docker/Dockerfile -t mslaunch-job --build-arg PACKAGES="mindspore numpy<2" .
# The full Python image has the compiler and libjpeg-turbo that the fast decoder is built with.
ARG BASE=python:3.11
FROM ${BASE}

ARG PACKAGES=""
COPY . /tmp/mslaunch
# OpenCV is added only where no flavour of it is present, and must leave NumPy as it is.
RUN python3 -m pip install --no-cache-dir /tmp/mslaunch minio ${PACKAGES} \
    && if ! python3 -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("cv2"))'; then \
        python3 -m pip install --no-cache-dir 'opencv-python-headless>=4.6' \
            "numpy==$(python3 -c 'import numpy; print(numpy.__version__)')"; \
    fi \
    && rm -rf /tmp/mslaunch \
    && install -d -m 1777 /cache
