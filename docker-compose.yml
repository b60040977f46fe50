# `docker compose up` trains a model, serves it and monitors it. It needs Compose 2.24 or later.
# See docs/operations.md.
name: flowgauge

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local  # rotates, which the default driver does not

x-flowgauge: &flowgauge
  <<: *confined
  build:
    context: .
    args:
      EXTRAS: ${EXTRAS:-}
  init: true
  read_only: true
  tmpfs: [/tmp]

services:
  secrets:
    <<: *flowgauge
    command: [python, /opt/compose/make_secrets.py, /secrets/api/key, /secrets/grafana/password]
    healthcheck: {disable: true}
    network_mode: none
    volumes:
      - api-key:/secrets/api
      - grafana-password:/secrets/grafana

  train:
    <<: *flowgauge
    command: [python, /opt/compose/train_once.py, /models/default]
    healthcheck: {disable: true}
    environment:
      TRAIN_DATA: ${TRAIN_DATA:+/data/${TRAIN_DATA}}
      TRAIN_OPTIONS: ${TRAIN_OPTIONS:-}
    volumes:
      - models:/models
      # The file keeps its name, which tells its format. With no file, a stand-in is mounted and not read.
      - type: bind
        source: ${TRAIN_DATA:-./LICENSE}
        target: /data/${TRAIN_DATA:-none}
        read_only: true
        bind: {create_host_path: false}

  service:
    <<: *flowgauge
    depends_on:
      secrets: {condition: service_completed_successfully}
      train: {condition: service_completed_successfully}
    env_file:
      - {path: .env, required: false}  # for FLOWGAUGE_* settings
    environment:
      FLOWGAUGE_HOST: 0.0.0.0
      FLOWGAUGE_PORT: "3000"
      FLOWGAUGE_API_KEY_FILE: /secrets/api/key
    ports: ["127.0.0.1:${SERVICE_PORT:-3000}:3000"]
    volumes:
      - models:/models:ro
      - api-key:/secrets/api:ro
      - flagged:/flagged
    restart: unless-stopped
    stop_grace_period: 75s  # longer than the service takes to drain

  prometheus:
    <<: *confined
    build: deploy/prometheus
    pull_policy: build  # so that each `up` takes in changes to that folder
    depends_on:
      service: {condition: service_started}
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - api-key:/secrets/api:ro
      - prometheus:/prometheus
    restart: unless-stopped

  alertmanager:
    <<: *confined
    build: deploy/alertmanager
    pull_policy: build
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=  # it has no peers
    ports: ["127.0.0.1:${ALERTMANAGER_PORT:-9093}:9093"]
    volumes:
      - alertmanager:/alertmanager
    restart: unless-stopped

  grafana:
    <<: *confined
    build: deploy/grafana
    pull_policy: build
    depends_on:
      secrets: {condition: service_completed_successfully}
      prometheus: {condition: service_started}
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana/password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/model.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3001}:3000"]
    volumes:
      - grafana-password:/secrets/grafana:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

volumes:
  models:
  flagged:
  api-key:
  grafana-password:
  prometheus:
  alertmanager:
  grafana:
