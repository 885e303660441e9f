# A trial stack on one machine: docker compose -f deploy/compose.yaml up --build
# Grafana is then at http://localhost:3000. Nothing here has a password or outlives `down`.
name: dialwatch

x-dialwatch: &dialwatch
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    DIALWATCH_BROKERS: kafka:9092
    DIALWATCH_BUDGET: "40"
  depends_on:
    kafka:
      condition: service_healthy

services:
  kafka:
    image: apache/kafka:4.2.1
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  worker:
    <<: *dialwatch
    command: [run, --processes, "2"]  # two replicas then have a process for each of the four partitions
    restart: on-failure
    stop_grace_period: 30s
    deploy:
      replicas: 2

  # It opens to a switch once DIALWATCH_SERVE__SWITCH_TOKEN is added below.
  serve:
    <<: *dialwatch
    command: [serve]
    restart: on-failure
    environment:
      DIALWATCH_BROKERS: kafka:9092
      DIALWATCH_SERVE__ADDRESS: 0.0.0.0:9465
    ports:
      - 127.0.0.1:9465:9465

  # Four weeks of simulated calls and labels, in about an hour.
  traffic:
    <<: *dialwatch
    command: [simulate, --kafka, --subscribers, "5000", --days, "28", --speed, "600"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
    ports:
      - 127.0.0.1:9090:9090

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/service.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports:
      - 127.0.0.1:3000:3000
