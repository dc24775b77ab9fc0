"""Raw files in, parts out. Each source is read by one call of `map`, so files go in parallel."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from fbops.data import filesystem
from fbops.data.batch import Batch
from fbops.data.dataset import commit, is_dataset, open_dataset, read_catalog, staging_folder
from fbops.data.merge import Holdings, Sourced, new_stretches, part_batches, widest_first
from fbops.data.model import Part
from fbops.data.sources import Source, find_sources, read_source
from fbops.data.writer import write_parts
from fbops.errors import DataError
from fbops.spec.data import Data

Map = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]


@dataclass(frozen=True)
class Ingested:
    parts: list[Part]
    """All of the dataset's."""
    added: list[Part]
    files: int
    known_files: int
    """Those that were in the dataset already, and were not read again."""


def ingest(sources: Sequence[Any], out: str, data: Data | None = None, map: Map = map) -> Ingested:
    """Add files, patterns, folders, datasets and DataFrames to the dataset `out`: all or none."""
    options, out = (data or Data()).reading_options(), filesystem.absolute(out)
    found = find_sources(sources, options, avoid=out)
    catalog = read_catalog(out)
    new = [source for source in found if source.fingerprint not in catalog.fingerprints]
    files, new_files = (sum(len(source.inputs) for source in group) for group in (found, new))
    if not new:
        return Ingested(catalog.parts, [], files, files)
    with staging_folder(out) as staging:
        written = map(partial(_stage, staging=staging, options=options), new)
        staged = [(p, s.label) for s, parts in zip(new, written, strict=True) for p in parts]
        parts, added = commit(out, staging, staged, [source.fingerprint for source in new])
    return Ingested(parts, added, files, files - new_files)


def ingest_batches(batches: Iterable[Batch], out: str, origin: str = "the rows") -> list[Part]:
    """Add rows to the dataset `out`. Returns all its parts."""
    out = filesystem.absolute(out)
    with staging_folder(out) as staging:
        staged = [(part, origin) for part in write_parts(batches, staging, origin)]
        return commit(out, staging, staged)[0]


def _stage(source: Source, staging: str, options: Data) -> list[Part]:
    return write_parts(read_source(source, options), staging, source.label, options.clamp_clock)


def load_parts(sources: Sequence[Any], cache_dir: str, data: Data, map: Map = map) -> list[Part]:
    """The parts of datasets and raw sources together, by symbol, venue and time.

    Each raw source is cached as a dataset of its own, so an edited file is never in conflict with
    its former self.
    """
    options, cache_dir = data.reading_options(), filesystem.absolute(cache_dir)
    found = find_sources(sources, options, avoid=cache_dir)
    parts_of = [
        open_dataset(source.label)
        if source.layout == "dataset"
        else _cached(f"{cache_dir}/{source.fingerprint}")
        for source in found
    ]
    missing = [place for place, parts in enumerate(parts_of) if parts is None]
    if missing:
        read = partial(_cache_source, cache_dir=cache_dir, options=options)
        for place, parts in zip(missing, map(read, [found[p] for p in missing]), strict=True):
            parts_of[place] = parts

    holdings = Holdings()
    sourced = [(p, s.label) for s, parts in zip(found, parts_of, strict=True) for p in parts or ()]
    for part, origin in widest_first(sourced):
        for new in _beyond(part, origin, holdings.overlapping(part), cache_dir):
            holdings.add(new, origin)
    if not (parts := holdings.parts()):
        raise DataError(f"{', '.join(source.label for source in found[:3])}: no rows")
    return parts


def _cached(folder: str) -> list[Part] | None:
    try:
        return open_dataset(folder) if is_dataset(folder) else None
    except DataError:
        filesystem.remove(folder)
        return None


def _cache_source(source: Source, cache_dir: str, options: Data) -> list[Part]:
    folder = f"{cache_dir}/{source.fingerprint}"
    with staging_folder(folder) as staging:
        staged = [(part, source.label) for part in _stage(source, staging, options)]
        return commit(folder, staging, staged)[0]


def _beyond(part: Part, origin: str, held: Sequence[Sourced], cache_dir: str) -> list[Part]:
    """The rows of `part` that are not held, as parts. Comparing is slow, so they are cached."""
    if not held:
        return [part]
    identity = repr((part.symbol, part.venue, part.digest, [other.digest for other, _ in held]))
    folder = f"{cache_dir}/{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
    if (parts := _cached(folder)) is not None:
        return parts
    stretches = new_stretches(part, origin, held)
    if stretches == [range(part.rows)]:
        return [part]
    with staging_folder(folder) as staging:
        written = [write_parts(part_batches(part, rows), staging, origin) for rows in stretches]
        return commit(folder, staging, [(new, origin) for parts in written for new in parts])[0]
