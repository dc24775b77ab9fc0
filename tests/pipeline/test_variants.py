import pandas as pd
import pytest

from fbops import SpecError
from fbops.pipeline.plan import prepare_job
from fbops.pipeline.variants import make_variants
from fbops.spec.load import load_spec
from fbops.spec.sweep import Axis

ROWS = [(0, 0.5), (3, 1.0), (0, 1.0)]


def variants_of(**spec):
    return prepare_job(load_spec({"strategy": "quote", **spec}))[1].to_pandas()


def test_the_grid_keeps_the_scenarios_of_a_set_of_params_together():
    table = variants_of(params={"offset": [0, 3]}, scenarios={"latency": ["1us", "2us"]})
    columns = ["variant", "offset", "size", "latency_ns", "response_latency_ns"]
    assert table[columns].values.tolist() == [
        [0, 0, 1, 1000, 1000],
        [1, 0, 1, 2000, 2000],
        [2, 3, 1, 1000, 1000],
        [3, 3, 1, 2000, 2000],
    ]


@pytest.mark.parametrize(
    "content",
    [
        b"offset,skew\n0,0.5\n3,1\n0,1.0\n",
        b"\xef\xbb\xbfoffset;skew\r\n0;0,5\r\n3;1\r\n0;1\r\n;\r\n",
        b"variant,offset,skew\n7,0,0.5\n8,3.0,1\n9,0,1\n",
        b",offset,skew\n0,0,0.5\n1,3,1\n2,0,1\n",
        "offset\tskew\n0\t0.5\n3\t1\n0\t1\n".encode("utf-16"),
        None,
    ],
)
def test_the_rows_of_a_params_file_are_crossed_with_the_rest(tmp_path, content):
    source = pd.DataFrame(ROWS, columns=["offset", "skew"])
    if content is not None:
        source = tmp_path / "params.csv"
        source.write_bytes(content)
    table = variants_of(params_file=source, params={"size": 2}, scenarios={"maker_fee": [0, 1]})
    assert table[["offset", "skew", "size", "maker_fee"]].values.tolist() == [
        [*row, 2, fee] for row in ROWS for fee in (0, 1)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ofset\n1\n", "params.csv, column ofset: unknown key; did you mean 'offset'"),
        ("OFFSET\n1\n", "column OFFSET: unknown key; did you mean 'offset'"),
        ("offset\n1\n1.5\n", "params.csv, row 2, column offset: 1.5 is not a whole number"),
        ("offset,skew\n1,1\n2,\n", "row 2, column skew: a value is missing"),
        ("offset\n1\n2\n1\n", "row 3 repeats row 1"),
        ("size\n1\n", "params.size: it is also a column of params.csv"),
    ],
)
def test_a_wrong_params_file_is_refused_with_its_place(tmp_path, text, message):
    (tmp_path / "params.csv").write_text(text)
    with pytest.raises(SpecError, match=message):
        variants_of(params_file=tmp_path / "params.csv", params={"size": 2})


@pytest.mark.parametrize("name", ["pnl", "Sharpe", "symbol", "variant", "latency_ns"])
def test_a_param_named_like_another_column_is_refused(name):
    axes = [Axis(name, "int", "param", (1,)), Axis("latency", "duration", "scenario", (1,))]
    with pytest.raises(SpecError, match=r"is named like .* give it another name"):
        make_variants(axes, "book")


def test_too_many_variants_are_refused_before_any_is_made():
    wide = {"start": 1, "stop": 10_000, "count": 10_000}
    with pytest.raises(
        SpecError, match=r"10,000 size .* 1,000,000,000,000 variants, over the limit"
    ):
        variants_of(params={"offset": wide, "size": wide, "max_position": wide})
