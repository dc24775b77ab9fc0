from fbops.bench.case import Bench
from fbops.bench.filters import measure_filters


def test_each_filter_is_checked_against_its_peer_and_timed_in_both_types(device, tmp_path):
    figures = list(measure_filters(Bench(device, tmp_path, None), side=24))
    timed = {(figure.name.split()[0], "float32" in figure.name) for figure in figures}
    assert len(timed) == 4 * 2
    assert all(figure.value > 0 for figure in figures)
