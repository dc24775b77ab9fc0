"""The examples of docs/spec.md and docs/results.md."""

import re
import tomllib
from pathlib import Path

import pytest

import fbops
from fbops.pipeline.plan import prepare_job
from fbops.spec.load import load_spec

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_spec_makes_the_variants_that_the_page_says():
    whole, override, _ = map(tomllib.loads, examples("spec.md", "toml"))
    spec = load_spec(whole | override)
    assert prepare_job(spec)[1].num_rows == 60
    assert spec.instrument_for("NQH4").multiplier == 20


def test_every_key_of_a_spec_is_on_the_page():
    page = (DOCS / "spec.md").read_text()
    assert [key for key in fbops.Spec.model_fields if not re.search(rf"`\[?{key}\b", page)] == []


def test_the_results_page_reads_a_run(clean_run):
    [sql], [code] = examples("results.md", "sql"), examples("results.md", "python")
    exec(code.replace("runs/es", clean_run.path), {"fbops": fbops})
    best = pytest.importorskip("duckdb").sql(sql.replace("runs/es", clean_run.path)).df()
    assert best.pnl.tolist() == clean_run.summary().pnl.nlargest(5).tolist()
