import pickle

import pytest

from fbops import Spec, SpecError
from fbops.spec.load import load_spec

TEXT = 'name = "caf\N{LATIN SMALL LETTER E WITH ACUTE}"\n[instrument]\ntick = 0.25\n'


def saved(folder, content):
    path = folder / "es.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stratgy = 'quote'", "stratgy: unknown key; did you mean 'strategy'?"),
        ("[instrument]\ntik = 1", "instrument.tik: unknown key; did you mean 'tick'?"),
        ("[instruments.NQ]\nmultipler = 1", "instruments.NQ.multipler: unknown key; did you mean"),
        ("[windows]\nsession = {opn = '09:30'}", "windows.session.opn: unknown key; did you mean"),
        ("[data]\nengine = 'book'", "data.engine: unknown key; engine belongs at the top"),
        ("tick = 0.25", "tick: unknown key; tick belongs in [instrument]"),
        ("engine = 'boook'", "engine: 'boook' is not allowed; did you mean 'book'?"),
        ("[instrument]\ntick = 0", "instrument.tick: must be greater than 0, not 0"),
        ("[instrument]\ntick = nan", "instrument.tick: must be a finite number"),
        ("[instrument]\nlot = true", "instrument.lot: True is not a number"),
        (
            "[windows]\nsample = 5",
            'windows.sample: the duration 5 has no unit; did you mean "5ms"?',
        ),
        ("params = 3", "params: must be a table, not 3"),
        ("strategy = 3", "strategy: 3 is not a name"),
        ("[scenarios]\nlatency = 1ms", "(at line 2, column 12); a duration needs quotes"),
        ('[data]\npaths = ["C:\\Users\\me"]', "write a Windows path with /"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_cause(tmp_path, text, message):
    path = saved(tmp_path, text)
    with pytest.raises(SpecError) as error:
        load_spec(path)
    assert str(error.value).startswith(f"{path}: ")
    assert message in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_spec_reads_the_same_as_windows_saves_it(tmp_path, encoding):
    spec = load_spec(saved(tmp_path, TEXT.replace("\n", "\r\n").encode(encoding)))
    assert (spec.name, spec.instrument.tick) == ("caf\N{LATIN SMALL LETTER E WITH ACUTE}", 0.25)


def test_what_is_no_spec_is_refused(tmp_path):
    with pytest.raises(SpecError, match=r"none\.toml: cannot read the spec: No such file"):
        load_spec(tmp_path / "none.toml")
    with pytest.raises(SpecError, match="a path, a dict or a Spec, not int"):
        load_spec(3)


def test_a_password_in_a_url_is_not_repeated():
    with pytest.raises(SpecError, match="credentials") as error:
        load_spec({"data": {"paths": ["s3://me:hunter2@bucket/x"]}})
    assert "hunter2" not in str(error.value)


def test_paths_are_relative_to_the_spec_wherever_it_is_used(tmp_path, monkeypatch):
    saved(tmp_path, "")
    monkeypatch.chdir(tmp_path)
    spec = load_spec("es.toml")
    monkeypatch.chdir("/")
    spec = pickle.loads(pickle.dumps(spec))
    assert spec.name == "es"
    assert spec.resolve("data/a.csv") == str(tmp_path / "data/a.csv")
    assert spec.resolve("s3://bucket/a") == "s3://bucket/a"


def test_instruments_override_by_pattern_and_then_by_name():
    spec = Spec(
        instrument={"tick": 0.25, "multiplier": 50},
        instruments={"NQH4": {"capital": 5}, "NQ*": {"multiplier": 20, "capital": 7}},
    )
    for same in (
        spec,
        load_spec(spec.model_dump(mode="json", include={"instrument", "instruments"})),
    ):
        chosen = [same.instrument_for(symbol) for symbol in ("ESH4", "NQM4", "NQH4")]
        assert [(i.tick, i.multiplier, i.capital) for i in chosen] == [
            (0.25, 50, 100_000),
            (0.25, 20, 7),
            (0.25, 20, 5),
        ]


@pytest.mark.parametrize("end", ["\r", "\r\r\n"])
def test_a_spec_may_have_any_line_ends(tmp_path, end):
    (tmp_path / "spec.toml").write_bytes(end.join(["[params]", "size = 2", ""]).encode())
    assert load_spec(tmp_path / "spec.toml").params == {"size": 2}


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ('```toml\nname = "a"\n```\n', "remove the ``` lines"),
        ("name = \u201ca\u201d\n", "curly quotes"),
        ('name =\xa0"a"\n', "no-break"),
    ],
)
def test_what_came_along_with_a_pasted_spec_is_named(tmp_path, text, hint):
    (tmp_path / "spec.toml").write_bytes(text.encode())
    with pytest.raises(SpecError, match=f"line 1.*{hint}"):
        load_spec(tmp_path / "spec.toml")
