# CPU image:   docker build -t flowgauge:0.1.0 .
# CUDA image:  docker build -t flowgauge:0.1.0-cuda --build-arg TORCH_BACKEND= .
FROM python:3.14.8-slim-trixie AS base
ENV PATH=/opt/venv/bin:$PATH


FROM base AS build
# Which of PyTorch's own builds uv fetches. Empty leaves torch to pip, whose build brings the CUDA libraries.
ARG TORCH_BACKEND=cpu
ENV PIP_NO_CACHE_DIR=1
WORKDIR /src
COPY constraints.txt ./
# Torch's test programs and C++ headers are dead weight here.
RUN python -m venv /opt/venv \
 && if [ -n "$TORCH_BACKEND" ]; then \
      /opt/venv/bin/pip install --target /src/uv -c constraints.txt uv \
      && /src/uv/bin/uv pip install --python /opt/venv --no-cache --no-deps -c constraints.txt \
           --torch-backend "$TORCH_BACKEND" torch; \
    else /opt/venv/bin/pip install --no-deps -c constraints.txt torch; fi \
 && rm -rf /opt/venv/lib/python*/site-packages/torch/test /opt/venv/lib/python*/site-packages/torch/include

COPY pyproject.toml README.md LICENSE ./
COPY flowgauge flowgauge/
COPY models models/
COPY training training/
COPY service service/
# "images" and "text" add what those kinds of model need.
ARG EXTRAS=
RUN pip install -c constraints.txt ".${EXTRAS:+[$EXTRAS]}"


FROM base
COPY --from=build /opt/venv /opt/venv
COPY deploy/compose /opt/compose/
# COPY keeps the checkout's modes, which a strict umask closes to other users.
RUN chmod -R a+rX /opt/compose
# A new volume takes its owner from the folder that it is mounted on.
RUN install -d -o 10001 -g 10001 /models /flagged /secrets/api /secrets/grafana
USER 10001:10001
# With these two, any user id works, on a file system where only /tmp is writable.
ENV HOME=/tmp USER=flowgauge
# Beyond loopback, the service starts only when it is given a key.
ENV FLOWGAUGE_HOST=0.0.0.0 FLOWGAUGE_PORT=3000
EXPOSE 3000
HEALTHCHECK --interval=10s --timeout=8s --start-period=5m CMD ["python", "/opt/compose/check_health.py"]
CMD ["flowgauge", "serve", "/models/default"]
