"""The files in infra/, as far as they can be checked without a container engine or a cluster."""

import inspect
import json
import os
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from tests.support.runs import python

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"
REQUIRED = {"POSTGRES_PASSWORD": "p", "PREFECT_API_AUTH_STRING": "u:p", "FBOPS_FOLDER": "/srv"}


def loaded(name):
    return yaml.safe_load((INFRA / name).read_text())


def test_prefect_accepts_the_deployments_and_its_settings(tmp_path):
    services = loaded("compose.yaml")["services"].values()
    names = [n for s in services for n in s.get("environment", ()) if n.startswith("PREFECT_")]
    environment = os.environ | {"PREFECT_HOME": str(tmp_path)}
    done = python("-m", "tests.infra.test_infra", *names, env=environment, cwd=ROOT)
    assert done.out.split() == ["fbops-ingest", "fbops-backtest", "fbops-regression"], done.err


def check_with_prefect(settings):
    """In a process of its own, which keeps Prefect's logging and settings out of the tests'."""
    from prefect.cli.deploy._models import PrefectYamlModel
    from prefect.flows import load_flow_from_entrypoint
    from prefect.schedules import Cron
    from prefect.settings import Settings
    from prefect.settings.legacy import _get_valid_setting_names

    assert set(settings) <= _get_valid_setting_names(Settings)
    given = loaded("prefect.yaml")
    model = PrefectYamlModel.model_validate(given)
    # Prefect passes over a key that it does not know.
    assert model.model_dump(exclude_unset=True) == given
    for deployment in model.deployments:
        flow = load_flow_from_entrypoint(deployment.entrypoint)
        inspect.signature(flow.fn).bind(**deployment.parameters)
        for schedule in deployment.schedules:
            Cron(schedule.cron, timezone=schedule.timezone)
        print(flow.name)


def test_the_compose_file_publishes_on_loopback_and_holds_no_secret():
    services = loaded("compose.yaml")["services"].values()
    ports = [port for service in services for port in service.get("ports", ())]
    assert len(ports) == 3
    assert all(port.startswith(("127.0.0.1:", "${FBOPS_BIND:-127.0.0.1}:")) for port in ports)
    secrets = [
        value
        for service in services
        for name, value in service.get("environment", {}).items()
        if any(word in name for word in ("PASSWORD", "AUTH", "SECRET", "TOKEN", "KEY"))
    ]
    assert secrets
    assert all(value is None or (value.startswith("${") and ":?" in value) for value in secrets)


def test_compose_accepts_its_file_and_demands_each_secret(tmp_path):
    def config(variables):
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **variables}
        arguments = [*compose, "-f", INFRA / "compose.yaml", "config", "--format", "json"]
        return subprocess.run(arguments, env=environment, capture_output=True, text=True)

    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    found = shutil.which(compose[0]) and subprocess.run([*compose, "version"], capture_output=True)
    if not found or found.returncode:
        pytest.skip("Docker Compose is not installed")
    done = config(REQUIRED)
    assert done.returncode == 0, done.stderr
    services = json.loads(done.stdout)["services"].values()
    assert {port["host_ip"] for s in services for port in s.get("ports", ())} == {"127.0.0.1"}
    for name in REQUIRED:
        assert name in config(REQUIRED | {name: ""}).stderr


def test_the_image_is_built_from_files_that_exist():
    lines = (INFRA / "Dockerfile.dockerignore").read_text().splitlines()
    needed = [line[1:] for line in lines if line.startswith("!")]
    needed += [f"constraints/{extra}.txt" for extra in ("cuda12", "cuda13")]
    assert [name for name in needed if not (ROOT / name).exists()] == []


def test_the_cluster_is_not_exposed():
    assert loaded("dask-cluster.yaml")["spec"]["scheduler"]["service"]["type"] == "ClusterIP"


def test_the_operator_accepts_the_cluster():
    jsonschema, package = pytest.importorskip("jsonschema"), find_spec("dask_kubernetes")
    if package is None:
        pytest.skip("dask-kubernetes, which holds the operator's schema, is not installed")
    [file] = Path(package.origin).parent.glob("operator/deployment/**/crds/daskcluster.yaml")
    [version] = yaml.safe_load(file.read_text())["spec"]["versions"]
    schema = closed(version["schema"]["openAPIV3Schema"])
    cluster = loaded("dask-cluster.yaml")
    assert cluster["apiVersion"] == f"kubernetes.dask.org/{version['name']}"
    jsonschema.validate(cluster["spec"], schema["properties"]["spec"])


def closed(schema):
    """Kubernetes drops a key that it does not know; here that is an error."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    is_table = schema.get("type") == "object" and "properties" in schema
    return {"additionalProperties": False, **inner} if is_table else inner


if __name__ == "__main__":
    import sys

    check_with_prefect(sys.argv[1:])
