# Tidemill on one host: Prefect on PostgreSQL, a Dask scheduler with workers, a store in MinIO, and the HTTP service.
# It needs three passwords and a token in infra/.env; docs/prefect.md says how to make them.
name: tidemill

x-image: &image
  build: {context: .., dockerfile: infra/Dockerfile, target: cpu}
  init: true
  restart: unless-stopped

# Whoever reaches a Dask scheduler can run code on its workers, and every user of the host reaches this network.
x-tls: &tls
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /keys/certificate.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /keys/certificate.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /keys/key.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /keys/certificate.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /keys/key.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /keys/certificate.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /keys/key.pem

x-bucket: &bucket
  AWS_ENDPOINT_URL: http://minio:9000
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: tidemill
  AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?set it in infra/.env}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
    volumes: ["history:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, prefect]
      interval: 3s
      start_period: 2m

  prefect:
    <<: *image
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD:?set it in infra/.env}@postgres:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_PASSWORD:?set it in infra/.env}
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/tidemill/ui
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 3s
      start_period: 5m
    depends_on:
      postgres: {condition: service_healthy}

  minio:
    build: {context: .., dockerfile: infra/Dockerfile, target: minio}
    restart: unless-stopped
    # A folder that is there at the start becomes a bucket.
    command: [sh, -c, "mkdir -p /data/tidemill && exec minio server /data --address 0.0.0.0:9000"]
    environment:
      MINIO_ROOT_USER: tidemill
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?set it in infra/.env}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["store:/data"]

  keys:
    <<: *image
    restart: "no"
    command:
      - sh
      - -c
      - >-
        test -f /keys/certificate.pem ||
        openssl req -x509 -newkey rsa:3072 -nodes -days 3650 -subj /CN=tidemill
        -addext keyUsage=digitalSignature,keyEncipherment,keyCertSign -keyout /keys/key.pem -out /keys/certificate.pem
    volumes: ["keys:/keys"]

  scheduler:
    <<: *image
    command: [dask, scheduler, --protocol, tls, --host, 0.0.0.0, --port, "8786", --dashboard-address, "0.0.0.0:8787"]
    environment:
      <<: *tls
      DASK_DISTRIBUTED__SCHEDULER__DASHBOARD__BOKEH_APPLICATION__ALLOW_WEBSOCKET_ORIGIN: '["127.0.0.1:8787", "localhost:8787"]'
    ports: ["127.0.0.1:8787:8787"]
    volumes: ["keys:/keys:ro"]
    depends_on:
      keys: {condition: service_completed_successfully}

  worker:
    <<: *image
    command:
      [dask, worker, "tls://scheduler:8786", --nthreads, "1", --memory-limit, "0", --no-nanny,
       --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    environment:
      <<: [*tls, *bucket]
      DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED: "False"
    volumes: ["keys:/keys:ro", "./project:/project:ro"]
    deploy: {replicas: 2}
    depends_on: [scheduler, minio]

  tidemill:
    <<: *image
    command: [tidemill, up, /project/model.toml]
    environment:
      <<: [*tls, *bucket]
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: ${PREFECT_PASSWORD:?set it in infra/.env}
      PREFECT_UI_URL: http://127.0.0.1:4200
      DASK_DISTRIBUTED__DASHBOARD__LINK: http://127.0.0.1:8787/status
    volumes: ["keys:/keys:ro", "./project:/project"]
    stop_grace_period: 1m
    depends_on:
      prefect: {condition: service_healthy}
      worker: {condition: service_started}

  serve:
    <<: *image
    command: [tidemill, serve, /project/model.toml, --host, 0.0.0.0, --port, "8000", --poll, "2", --wait]
    environment:
      <<: *bucket
      # Without one, this service alone refuses to start.
      TIDEMILL_TOKEN: ${TIDEMILL_TOKEN:-}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["./project:/project:ro"]
    stop_grace_period: 30s
    depends_on: [minio]

volumes:
  history:
  store:
  keys:
