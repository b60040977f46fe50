FROM prom/prometheus:v3.5.1
# Copied and given to Prometheus's user, who could not read a mounted checkout made under a strict umask.
COPY --chown=65534:65534 . /etc/prometheus/
