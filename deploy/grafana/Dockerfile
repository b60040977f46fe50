FROM grafana/grafana:12.3.1
# Copied and given to Grafana's user, who could not read a mounted checkout made under a strict umask.
COPY --chown=472:0 provisioning /etc/grafana/provisioning/
COPY --chown=472:0 dashboards /etc/grafana/dashboards/
