FROM prom/alertmanager:v0.28.1
# Copied and given to Alertmanager's user, who could not read a mounted checkout made under a strict umask.
COPY --chown=65534:65534 . /etc/alertmanager/
