# A small fleet: PostgreSQL, one API process and two workers. docs/fleet.md says how to use it.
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
