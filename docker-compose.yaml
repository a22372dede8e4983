# Three NATS servers, a publisher, workers and an audit consumer, for the current kubeconfig context:
#
#   deploy/compose/setup.sh
#   docker compose up --build --scale worker=3
#
# The API server address must be reachable from a container, so it cannot be 127.0.0.1.
name: countersign

x-nats: &nats
  image: nats:2.15
  command: [--config, /etc/nats/nats.conf]
  restart: unless-stopped
x-nats-environment: &nats-environment
  ROUTE_1: nats://nats-1:6222
  ROUTE_2: nats://nats-2:6222
  ROUTE_3: nats://nats-3:6222
  STORE_DIR: /data
  TLS_CA: /secrets/ca.crt
  TLS_CERT: /secrets/nats.crt
  TLS_KEY: /secrets/nats.key
  ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run deploy/compose/setup.sh}
  PUBLISHER_PASSWORD: ${PUBLISHER_PASSWORD}
  WORKER_PASSWORD: ${WORKER_PASSWORD}
  WEBHOOK_PASSWORD: ${WEBHOOK_PASSWORD}
  AUDITOR_PASSWORD: ${AUDITOR_PASSWORD}
x-files:
- &config ./deploy/nats/nats.conf:/etc/nats/nats.conf:ro
- &ca ./.compose/ca.crt:/secrets/ca.crt:ro
- &cert ./.compose/nats.crt:/secrets/nats.crt:ro
- &key ./.compose/nats.key:/secrets/nats.key:ro
- &kubeconfig ./.compose/kubeconfig:/secrets/kubeconfig:ro

x-countersign: &countersign
  build: {context: ., dockerfile: deploy/compose/Dockerfile}
  user: ${RUN_AS}
  depends_on: [nats-1, nats-2, nats-3]
  restart: unless-stopped
  read_only: true
x-client: &client
  NATS_URL: tls://nats-1:4222,tls://nats-2:4222,tls://nats-3:4222
  NATS_CA: /secrets/ca.crt

services:
  nats-1:
    <<: *nats
    environment: {<<: *nats-environment, SERVER_NAME: nats-1, LISTEN: "nats-1:4222", CLUSTER_LISTEN: "nats-1:6222"}
    volumes: [*config, *ca, *cert, *key, "nats-1:/data"]
  nats-2:
    <<: *nats
    environment: {<<: *nats-environment, SERVER_NAME: nats-2, LISTEN: "nats-2:4222", CLUSTER_LISTEN: "nats-2:6222"}
    volumes: [*config, *ca, *cert, *key, "nats-2:/data"]
  nats-3:
    <<: *nats
    environment: {<<: *nats-environment, SERVER_NAME: nats-3, LISTEN: "nats-3:4222", CLUSTER_LISTEN: "nats-3:6222"}
    volumes: [*config, *ca, *cert, *key, "nats-3:/data"]

  publisher:
    <<: *countersign
    command: [publisher]
    environment: {<<: *client, KUBECONFIG: /secrets/kubeconfig, NATS_USER: publisher, NATS_PASSWORD: "${PUBLISHER_PASSWORD}"}
    volumes: [*ca, *kubeconfig]
  worker:
    <<: *countersign
    command: [worker]
    environment: {<<: *client, KUBECONFIG: /secrets/kubeconfig, NATS_USER: worker, NATS_PASSWORD: "${WORKER_PASSWORD}"}
    volumes: [*ca, *kubeconfig]
  audit:
    <<: *countersign
    command: [audit, --follow, --durable, compose, --output, json]
    environment: {<<: *client, XDG_STATE_HOME: /state, NATS_USER: auditor, NATS_PASSWORD: "${AUDITOR_PASSWORD}"}
    volumes: [*ca, "./.compose/audit:/state"]

volumes:
  nats-1:
  nats-2:
  nats-3:
