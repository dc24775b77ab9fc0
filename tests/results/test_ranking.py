import tomllib

import pytest

import fbops
from fbops.results.ranking import rank
from fbops.results.reader import RunReader
from tests.support.runs import run_quietly

NAME = "<b>es</b> | [x](y)"


@fbops.strategy
def fragile(ctx, *, divisor: int = 1):
    ctx.target(4 // divisor)


def test_errors_never_rank_and_names_stay_text(small_spec, tmp_path, monkeypatch):
    monkeypatch.chdir(small_spec.parent)
    changes = {"name": NAME, "strategy": fragile, "params": {"divisor": [1, 0, 2]}, "scenarios": {}}
    run = run_quietly(tomllib.loads(small_spec.read_text()) | changes, tmp_path)
    ranking = rank(RunReader(tmp_path))
    assert sorted(row[0] for row in ranking.rows) == ["0", "2"]
    assert "of 3 variants" in ranking.title
    assert "1 of the variants met an error" in ranking.notes[-1]
    assert "test_ranking.py" in ranking.notes[-1]
    assert str(run).startswith(NAME)
    assert "&lt;b&gt;es&lt;/b&gt;" in run._repr_html_()
    assert ranking.markdown().startswith(r"\<b\>es\</b\> \| \[x\](y)")


def test_a_bad_param_that_stops_every_variant_is_the_headline(small_spec, tmp_path, monkeypatch):
    monkeypatch.chdir(small_spec.parent)
    changes = {"strategy": fragile, "params": {"divisor": 0}, "scenarios": {"taker_fee": [0, 1]}}
    run = run_quietly(tomllib.loads(small_spec.read_text()) | changes, tmp_path)
    title, warning, params = str(run).splitlines()
    assert "NO RESULT" in title
    assert warning.startswith("Warning: 2 of the variants met an error")
    assert "division by zero" in warning
    assert "divisor = 0" in params


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"params": {"size": 0}}, "Warning: no variant had a fill."),
        ({"risk": {"max_price": 1}}, "Warning: no variant had a fill; 12,000 of the 12,000 rows"),
        ({"params": {"size": [0, 1]}}, "This ranking is in-sample"),
    ],
)
def test_a_run_without_a_fill_says_so(small_spec, tmp_path, monkeypatch, changes, warning):
    monkeypatch.chdir(small_spec.parent)
    run = run_quietly(tomllib.loads(small_spec.read_text()) | {"scenarios": {}} | changes, tmp_path)
    assert str(run).splitlines()[-1].startswith(warning)
