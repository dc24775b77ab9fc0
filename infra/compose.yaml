# Prefect with Postgres, a Prefect worker, and a Dask cluster on this machine's GPUs.
# docs/deploying.md lists the variables.
name: fbops

x-aws: &aws
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_REGION:
  AWS_ENDPOINT_URL:

x-fbops: &fbops
  image: fbops:local
  pull_policy: never
  user: ${FBOPS_USER:-1000:1000}
  init: true
  restart: unless-stopped
  volumes:
    - type: bind
      source: ${FBOPS_FOLDER:?name the folder that holds your specs, data and runs}
      target: /data

x-gpus: &gpus
  resources:
    reservations:
      devices:
        - driver: nvidia
          count: all
          capabilities: [gpu]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_DB: prefect
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for Postgres}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      retries: 24

  prefect-server:
    <<: *fbops
    build:
      context: ..
      dockerfile: infra/Dockerfile
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?choose a user and password for Prefect}
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_PORT: "5432"
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for Postgres}
      PREFECT_SERVER_UI_API_URL: /api
      # By default the server copies its pages into its own package, which only root may write.
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/prefect-ui
    volumes: []
    ports:
      - ${FBOPS_BIND:-127.0.0.1}:4200:4200
    depends_on:
      postgres:
        condition: service_healthy
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:4200/api/health")
      interval: 5s
      retries: 60

  # It drives each flow run, and leaves the simulating to Dask.
  prefect-worker:
    <<: *fbops
    command: [prefect, worker, start, --pool, fbops, --type, process, --limit, "1"]
    environment:
      <<: *aws
      PREFECT_API_URL: http://prefect-server:4200/api
      PREFECT_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?choose a user and password for Prefect}
    depends_on:
      prefect-server:
        condition: service_healthy
      dask-scheduler:
        condition: service_started

  dask-scheduler:
    <<: *fbops
    command: [dask, scheduler, --port, "8786", --dashboard-address, ":8787"]
    # It unpickles the graphs of dask-cudf, which takes a GPU.
    deploy: *gpus
    # Whoever reaches a scheduler can run code on its workers, so FBOPS_BIND does not apply.
    ports:
      - 127.0.0.1:8786:8786
      - 127.0.0.1:8787:8787

  # It starts a worker for each GPU.
  dask-cuda-workers:
    <<: *fbops
    command:
      - dask
      - cuda
      - worker
      - tcp://dask-scheduler:8786
      - --rmm-pool-size
      - ${FBOPS_POOL:-14GB}
      - --memory-limit
      - "0"
      - --local-directory
      - /tmp
    environment: *aws
    deploy: *gpus
    shm_size: 1gb
    depends_on:
      - dask-scheduler

volumes:
  postgres:
