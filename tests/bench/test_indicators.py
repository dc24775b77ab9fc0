from fbops.bench.case import Bench
from fbops.bench.indicators import measure_indicators


def test_the_benchmark_agrees_with_its_peers_and_times_each(device, tmp_path):
    figures = list(measure_indicators(Bench(device, tmp_path, None), series=40, rows=600))
    names = {figure.name for figure in figures}
    assert {"rsi", "rolling_var", "rolling_var over pandas"} <= names
    assert ("ewm over cuDF" in names) == (device.name == "gpu")
    assert all(figure.value > 0 for figure in figures)
