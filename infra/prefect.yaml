# Deployments for the worker of compose.yaml. Copy this file into FBOPS_FOLDER, which the
# containers see as /data, and put in your own paths and times.
name: fbops

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /data

deployments:
  - name: es
    entrypoint: fbops.flows.ingest
    parameters:
      paths: [/data/raw/*.dbn.zst]
      out: /data/datasets/es
      scheduler: tcp://dask-scheduler:8786
    schedules:
      - cron: 30 17 * * 1-5
        timezone: America/Chicago
    work_pool:
      name: fbops

  - name: es
    entrypoint: fbops.flows.backtest
    parameters:
      spec: /data/es.toml
      out: /data/runs/es
      dated: true
      backend: gpu
      scheduler: tcp://dask-scheduler:8786
    schedules:
      - cron: 0 18 * * 1-5
        timezone: America/Chicago
    work_pool:
      name: fbops

  - name: es
    entrypoint: fbops.flows.regression
    parameters:
      spec: /data/es.toml
      baseline: /data/baselines/es
      out: /data/runs/es
      raw: [/data/raw/*.dbn.zst]
      backend: gpu
      scheduler: tcp://dask-scheduler:8786
      # notify: slack-webhook/desk
    schedules:
      - cron: 0 4 * * *
        timezone: America/Chicago
    work_pool:
      name: fbops
