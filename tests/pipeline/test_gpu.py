"""The whole path on a GPU: flow, LocalCUDACluster, cuDF, kernel, Parquet."""

import pytest

import fbops
from fbops.pipeline.clusters import gpu_cluster
from tests.support.runs import assert_same_results, python, run_quietly, run_with

pytestmark = pytest.mark.gpu

ES_HOUR = """\
strategy = "quote"

[data]
paths = ['{path}']

[instrument]
tick = 0.25
multiplier = 50

[windows]
length = "10min"

[params]
offset = [0, 1, 3]
max_position = {{ start = 1, stop = 10, count = 10 }}

[scenarios]
latency = ["1us", "250us", "5ms"]
queue = ["risk_averse", "power:3"]
taker_fee = 1.25
"""


@pytest.fixture(scope="module")
def es_spec(real_data, tmp_path_factory):
    spec = tmp_path_factory.mktemp("es") / "es.toml"
    spec.write_text(ES_HOUR.format(path=real_data / "parity/esh4.mbp-10.csv.zst"))
    return spec


@pytest.fixture(scope="module")
def on_cpu(es_spec):
    return run_quietly(es_spec, es_spec.parent / "cpu")


def test_the_flow_on_a_cuda_cluster_equals_the_cpu(es_spec, on_cpu, prefect_api, tmp_path):
    out = tmp_path / "gpu"
    arguments = ["run", es_spec, "--out", out, "--backend", "gpu", "--memory", "4GB"]
    done = python("-m", "fbops", *arguments, "--workers", 1)
    assert done.status == 0, done.err
    assert "back end: gpu" in done.err
    assert "Traceback" not in done.err

    run = fbops.open(out)
    assert_same_results(run, on_cpu)
    assert run.metrics().fills.sum() > 1000
    assert run.manifest["attempts"][0]["cluster"] == "LocalCUDACluster"
    counters = run.manifest["counters"]
    assert 0 < counters["pool_peak_bytes"] < 2 * 10**9
    assert counters["kernel_seconds"] > 0
    # cuDF decodes the rows on the device, so they are never among the bytes sent to it.
    assert counters["bytes_to_device"] < counters["bytes_read"] / 4
    flows = prefect_api.post("/flow_runs/filter").json()
    assert [f["state_type"] for f in flows if f["parameters"].get("out") == str(out)] == [
        "COMPLETED"
    ]


def test_sizes_change_no_bit_and_a_full_pool_splits_the_task(es_spec, on_cpu, tmp_path):
    def hoard(spare):
        import rmm
        from distributed import get_worker

        get_worker().hoard = rmm.DeviceBuffer(size=2**30 - spare)

    with gpu_cluster(1, 2**30) as client:
        options = {"backend": "gpu", "client": client}
        whole = run_with(es_spec, tmp_path / "whole", **options)
        assert_same_results(whole, on_cpu)
        cut = run_with(es_spec, tmp_path / "cut", task_backtests=400, chunk_rows=1777, **options)
        assert_same_results(cut, on_cpu)

        wide = es_spec.with_name("wide.toml")
        wide.write_text(
            es_spec.read_text().replace("stop = 10, count = 10", "stop = 900, count = 900")
        )
        roomy = run_with(wide, tmp_path / "roomy", **options)
        peak = roomy.manifest["counters"]["pool_peak_bytes"]
        client.submit(hoard, peak * 3 // 4 // 256 * 256, pure=False).result()
        squeezed = run_with(wide, tmp_path / "squeezed", **options)
    assert squeezed.manifest["attempts"][0]["retries"] > 0
    assert_same_results(squeezed, roomy)
