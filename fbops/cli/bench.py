"""`fbops bench`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fbops.errors import InputError


def bench(
    cases: Annotated[
        list[str] | None, typer.Argument(help="Names, subjects or patterns. Default: all.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(envvar="FBOPS_TEST_DATA", help="The folder of real market data.")
    ] = None,
    list_only: Annotated[bool, typer.Option("--list", help="Only name the benchmarks.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one object a benchmark.")] = False,
) -> None:
    """Measure speed and memory against the targets. Exits with 1 if one is missed."""
    from fbops.bench.runner import choose_cases, run_case

    if data is not None and not data.is_dir():
        raise InputError(f"--data: {data} is not a folder")
    missed = False
    for case in choose_cases(cases or []):
        if list_only:
            typer.echo(f"{case.name}: {case.method}")
            continue
        record = run_case(case, data, lambda line: typer.echo(line, err=as_json))
        if as_json:
            typer.echo(json.dumps(record))
        missed |= any(figure["meets_target"] is False for figure in record["figures"])
    if missed:
        raise typer.Exit(1)
