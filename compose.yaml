# A small fleet: PostgreSQL, one API process and two workers. The profile `large` adds Temporal and Valkey.
# docs/fleet.md says how to use it.
name: rondel

x-rondel: &rondel
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 20s # Longer than drain_seconds, so that runs are handed on.
  environment:
    RONDEL_DB: postgresql://rondel@postgres/rondel
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
  volumes:
    # Its .env holds the providers' keys.
    - ${RONDEL_PROJECT:?Set RONDEL_PROJECT to the folder of your rondel.toml}:/app:ro
    - models:/home/rondel/.cache
  depends_on:
    postgres:
      condition: service_healthy
    temporal:
      condition: service_healthy
      required: false
    valkey:
      condition: service_healthy
      required: false

services:
  postgres:
    image: pgvector/pgvector:pg18
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: rondel
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    volumes:
      - data:/var/lib/postgresql
    healthcheck:
      # Over TCP, because the server that sets the database up listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, rondel]
      interval: 2s
      retries: 30

  # Temporal's development server, which is one process on SQLite. In production, use a cluster or Temporal Cloud.
  temporal:
    profiles: [large]
    image: temporalio/temporal:1.7.0
    restart: unless-stopped
    command:
      - server
      - start-dev
      - --ip=0.0.0.0
      - --db-filename=/home/temporal/temporal.db
      - --dynamic-config-value=matching.enableFairness=true
      - --dynamic-config-value=matching.useNewMatcher=true
    environment:
      TEMPORAL_VERSION_CHECK_DISABLED: "1"
    ports:
      - 127.0.0.1:8233:8233 # Its UI, which asks for no password.
    volumes:
      - temporal:/home/temporal
    healthcheck:
      test: [CMD, temporal, operator, cluster, health]
      interval: 2s
      retries: 30

  valkey:
    profiles: [large]
    image: valkey/valkey:9
    restart: unless-stopped
    command: [valkey-server, --save, "", --appendonly, "no"] # It holds nothing that must be kept.
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 2s
      retries: 30

  api:
    <<: *rondel
    command: [serve, --no-worker, --host, 0.0.0.0, --port, "8000"]
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *rondel
    command: [worker]
    deploy:
      replicas: 2

volumes:
  data:
  models:
  temporal:
