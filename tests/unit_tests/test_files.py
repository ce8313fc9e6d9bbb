import contextlib
import fcntl
import json
import multiprocessing
import resource
import signal
import stat
import warnings
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langchain_scratchpad import Scratchpad, ScratchpadError, ScratchpadHistory
from tests.helpers import ASK, agent, pad_of, scripted
from tests.unit_tests.test_merge import CHANGES

# In the layout that agent-scratchpad writes.
LOG = """\
{"ts": 100.5, "op": "set", "key": "tmp", "value": 1}
{"ts": 101.5, "op": "clear", "key": "", "value": null}
{"ts": 102.5, "op": "set", "key": "city", "value": "Łódź\u2028😀"}
{"ts": 103.5, "op": "extend", "key": "stops", "value": ["b"]}
{"ts": 104.5, "op": "prepend", "key": "stops", "value": "a"}
{"ts": 105.5, "op": "append", "key": "old", "value": 1}
{"ts": 106.5, "op": "delete", "key": "old", "value": null}
{"ts": 107.5, "op": "increment", "key": "n", "value": -2}
"""
VALUES = {"city": "Łódź\u2028😀", "stops": ["a", "b"], "n": -2}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "pad.jsonl"


def test_each_operation_is_one_line_and_the_log_resumes(tmp_path):
    path = tmp_path / "new" / "folders" / "pad.jsonl"
    pad = Scratchpad(path).update({"a": 1, "l": [1]}).decrement("a", 3).remove("l", 1).delete("x")
    pad.add_note("n").edit_note(1, "m").delete_note(1).clear().add_note("kept")
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert all(isinstance(line.pop("ts"), float) for line in lines)
    assert [tuple(line.values()) for line in lines] == [
        ("set", "a", 1),
        ("set", "l", [1]),
        ("increment", "a", -3),
        ("remove", "l", 1),
        ("delete", "x", None),
        ("add_note", "", "n"),
        ("edit_note", "", "m", 1),
        ("delete_note", "", None, 1),
        ("clear", "", None),
        ("add_note", "", "kept"),
    ]
    assert Scratchpad(str(path)).add_note("more").notes == ["kept", "more"]


def test_a_log_opens_after_the_removal_of_a_value_at_the_depth_limit(path):
    pad = Scratchpad(path).append("l", 1).remove("l", json.loads("[" * 64 + "]" * 64))
    assert Scratchpad(path) == pad


def test_replay_stops_at_a_step_or_time_and_leaves_the_log_alone(path):
    path.write_text(LOG)
    assert Scratchpad.replay(path, step=0).snapshot() == {}
    assert Scratchpad.replay(path, step=1).snapshot() == {"tmp": 1}
    for until in (103.5, datetime.fromtimestamp(104, UTC)):
        assert Scratchpad.replay(path, until=until).get("stops") == ["b"]
    Scratchpad.replay(path).set("k", 1)
    assert path.read_text() == LOG
    last = ScratchpadHistory.load(path)[-1]
    assert (last.step, last.op, last.key, last.value) == (8, "increment", "n", -2)
    assert last.time.timestamp() == 107.5


FORMS = {
    "plain": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "UTF-32 big-endian": lambda text: ("\ufeff" + text).encode("utf-32-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_files_as_people_save_them_give_the_same_pad(form, path):
    path.write_bytes(form(json.dumps(VALUES, indent=2, ensure_ascii=False) + "\n"))
    assert Scratchpad.load(path).snapshot() == VALUES
    path.write_bytes(form(LOG))
    assert Scratchpad(path).snapshot() == VALUES
    Scratchpad(path).add_note("é").add_note("next")
    assert Scratchpad.replay(path) == Scratchpad().update(VALUES).add_note("é").add_note("next")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_crash_at_any_byte_costs_only_the_last_line(encoding, path):
    kept = LOG.encode(encoding)
    whole = (LOG + '{"ts": 108.5, "op": "add_note", "key": "", "value": "é😀"}').encode(encoding)
    for torn in [*(whole[:size] for size in range(len(kept) + 1, len(whole))), kept + bytes(8)]:
        path.write_bytes(torn)
        with pytest.warns(RuntimeWarning, match="pad.jsonl, line 9"):
            pad = Scratchpad(path)
        assert path.read_bytes() == torn
        assert pad.add_note("after") == Scratchpad.replay(path)
        assert (pad.snapshot(), pad.notes) == (VALUES, ["after"])


def line(op="set", key="k", value="1", ts="1"):
    return f'{{"ts": {ts}, "op": "{op}", "key": "{key}", "value": {value}}}'


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ('{"ts": 1, "op": "se', "not JSON"),
        ("[1]", "JSON object"),
        (line(op="shout"), "Unknown operation"),
        (line(value="NaN"), "finite"),
        (line(value="1" * 5000), "64 bits"),
        (line(value='"\\ud800"'), "lone surrogate"),
        (line(value="[" * 100_000), "64 levels"),
        (line(value='{"a": 1, "a": 2}'), "Duplicate key 'a'"),
        (line(ts='"noon"'), "must be a time"),
        (line(op="append", key="city"), "not a list"),
        (line(op="extend", value='"abc"'), "needs a list"),
        (line(op="edit_note", value='"x"'), '"number"'),
        (line(value='1, "v": 2'), "Upgrade"),
    ],
    ids=lambda each: each[:30],
)
def test_damage_names_the_file_the_line_and_the_cause(damage, cause, path):
    path.write_text(f"{LOG}{damage}\n{line()}\n")
    for reader in (Scratchpad, Scratchpad.replay):
        with pytest.raises(ScratchpadError, match=f"pad.jsonl, line 9: .*{cause}"):
            reader(path)


@pytest.mark.parametrize(
    ("content", "reader", "cause"),
    [
        (LOG.encode(), Scratchpad.load, "is a log"),
        (line().encode(), Scratchpad.load, "is a log"),
        (f"{{}}{line()}".encode(), Scratchpad.load, "Log lines follow"),
        (b"", Scratchpad.load, "empty"),
        (b"[]", Scratchpad.load, "JSON object"),
        (b'{"a": 1,\n"a": 2}', Scratchpad.load, "Duplicate key"),
        (b'{"a": 1,\noops}', Scratchpad.load, "line 2: not JSON"),
        ('{\n"a": "é"}'.encode("cp1252"), Scratchpad.load, "line 2.*another encoding"),
        (b'{"$scratchpad": {"v": 2}}', Scratchpad.load, "Upgrade"),
        (b'{"$scratchpad": 1}', Scratchpad.load, "must be"),
        (b'{"a": "' + b"x" * (2**24 + 1) + b'"}', Scratchpad.load, "Key 'a'.*16 MB"),
        (b'{"a": 1}', Scratchpad, r"load\(\)"),
        (b'{\n  "a": 1\n}', Scratchpad, r"load\(\)"),
        (b"my shopping list", Scratchpad, "not JSON"),
        (line(value='"é"').encode("cp1252"), Scratchpad, "another encoding"),
    ],
    ids=lambda each: repr(each)[:24],
)
def test_an_ambiguous_file_is_refused_and_untouched(content, reader, cause, path):
    path.write_bytes(content)
    with pytest.raises(ScratchpadError, match=f"pad.jsonl.*{cause}"):
        reader(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("reader", [Scratchpad, Scratchpad.load, Scratchpad.replay])
def test_a_file_past_the_limit_is_refused_unread(reader, path):
    with path.open("wb") as file:
        file.truncate(256 * 2**20 + 1)
    with pytest.raises(ScratchpadError, match="256 MB"):
        reader(path)


def test_errors_are_also_the_built_in_ones(path):
    with pytest.raises(FileNotFoundError) as missing:
        Scratchpad.load(path)
    with pytest.raises(ValueError, match="not JSON") as malformed:
        Scratchpad.from_json("{")
    assert isinstance(missing.value, ScratchpadError)
    assert isinstance(malformed.value, ScratchpadError)


@contextlib.contextmanager
def disk_full_at(size):
    """Make the kernel cut writes short, as a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_failed_write_changes_neither_the_pad_nor_its_files(path):
    pad, snapshot = Scratchpad(path).set("a", 1), path.with_name("pad.json")
    pad.save(snapshot)
    before = path.read_bytes()
    with disk_full_at(200), pytest.raises(ScratchpadError, match="Cannot write"):
        pad.update({"b": 1, "c": "x" * 500})
    with disk_full_at(200), pytest.raises(ScratchpadError, match="Cannot write"):
        Scratchpad().add_note("x" * 500).save(snapshot)
    with pytest.raises(ScratchpadError, match="not a list"):
        pad.append("a", 1)
    assert (path.read_bytes(), Scratchpad.load(snapshot)) == (before, pad)
    assert sorted(path.parent.iterdir()) == [snapshot, path]
    assert pad.set("d", 1) == Scratchpad.replay(path)


def test_a_log_that_is_taken_away_is_an_error(path):
    pad = Scratchpad(path).set("a", 1)
    path.unlink()
    with pytest.raises(ScratchpadError, match="deleted, replaced"):
        pad.set("b", 2)
    assert pad.keys() == ["a"]


def test_save_keeps_permissions_and_links_and_never_replaces_the_log(path):
    real, link = path.with_name("real.json"), path.with_name("link.json")
    real.touch(0o600)
    link.symlink_to(real)
    pad = Scratchpad(path).add_note("a")
    pad.save(link)
    Scratchpad.load(link).add_note("not written")
    assert (link.is_symlink(), stat.S_IMODE(real.stat().st_mode)) == (True, 0o600)
    assert Scratchpad.load(real) == pad
    with pytest.raises(ScratchpadError, match="this pad's log"):
        pad.save(path)


@pytest.mark.parametrize(
    "values", [{"notes": [1], "version": 9, "ops": {}, "v": 2}, json.loads(line()), {}]
)
def test_a_users_keys_are_just_keys(values):
    for pad in (Scratchpad().update(values), Scratchpad().update(values).add_note("a")):
        assert Scratchpad.from_json(pad.to_json()) == pad
    assert json.loads(Scratchpad().set("notes", 1).to_json()) == {"notes": 1}


def test_from_json_with_a_path_makes_the_log_agree(path):
    path.write_text(LOG)
    pad = Scratchpad.from_json('{"a": 1}', path).increment("a")
    assert pad.snapshot() == Scratchpad.replay(path).snapshot() == {"a": 2}


def append_many(path, name):
    pad = Scratchpad(path)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda i: pad.increment("n").add_note(f"{name}{i}" * 999), range(150)))


def test_processes_and_threads_share_one_log(path):
    workers = [
        multiprocessing.get_context("spawn").Process(target=append_many, args=(path, name))
        for name in "ab"
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    pad = Scratchpad.replay(path)
    assert (pad.get("n"), len(pad.notes), len(set(pad.notes))) == (300, 300, 300)


@pytest.mark.parametrize(("held", "writes"), [(fcntl.LOCK_SH, True), (fcntl.LOCK_EX, False)])
def test_a_writer_waits_for_a_reader_and_a_reader_for_a_writer(held, writes, path):
    pad = Scratchpad(path).set("k", 1)
    with ThreadPoolExecutor(1) as pool:
        with path.open("rb") as other:
            fcntl.flock(other, held)
            work = pool.submit(pad.set, "k", 2) if writes else pool.submit(Scratchpad.replay, path)
            finished_early = wait([work], timeout=0.1).done
        assert work.result() == pad
    assert not finished_early


def test_a_log_of_nothing_but_zeros_starts_again_in_utf_8(path):
    path.write_bytes(bytes(64))
    with pytest.warns(RuntimeWarning, match="line 1"):
        Scratchpad(path).add_note("é")
    assert json.loads(path.read_bytes().decode())["value"] == "é"


def test_a_write_is_checked_against_what_others_have_logged(path):
    first, second = Scratchpad(path), Scratchpad(path)
    first.set("k", "text")
    with pytest.raises(ScratchpadError, match="not a list"):
        second.append("k", 1)
    assert second == Scratchpad.replay(path)


def test_a_file_starts_a_conversation(path):
    path.write_text(LOG)
    result = agent(scripted("ok")).invoke({**ASK, **Scratchpad.replay(path).to_input()})
    assert pad_of(result).snapshot() == VALUES


def test_jupyter_gets_escaped_html(path):
    pad = Scratchpad(path).append("<b>", "<script>").add_note("<img src=x> & co")
    for html in (pad._repr_html_(), ScratchpadHistory.load(path)._repr_html_()):
        assert "&lt;img src=x&gt; &amp; co" in html
        assert not any(tag in html for tag in ("<b>", "<script", "<img"))


TEXT = st.text(max_size=5)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | TEXT | st.floats(-1e300, 1e300),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(TEXT, JSON), st.lists(TEXT), st.lists(st.sampled_from(CHANGES)))
def test_any_pad_survives_its_log_and_its_snapshot(tmp_path_factory, values, notes, changes):
    folder = tmp_path_factory.mktemp("round_trip")
    pad = Scratchpad(folder / "log").update(values)
    for change in [*changes, *(lambda p, note=note: p.add_note(note) for note in notes)]:
        with contextlib.suppress(ScratchpadError):
            change(pad)
    pad.save(folder / "snapshot")
    ScratchpadHistory.load(folder / "log").save(folder / "copy")
    assert Scratchpad.load(folder / "snapshot").to_json() == pad.to_json()
    assert Scratchpad.replay(folder / "copy").to_json() == pad.to_json()


@st.composite
def mangled(draw):
    data = bytearray(
        draw(st.sampled_from(list(FORMS.values())))(draw(st.sampled_from([LOG, line()])))
    )
    for at in draw(st.lists(st.integers(0, len(data)), max_size=3)):
        data[at : at + draw(st.integers(0, 4))] = draw(st.binary(max_size=4))
    return bytes(data)


FIELDS = ["ts", "op", "key", "value", "number", "step", "v", "tool", "$scratchpad"]
OPS = st.sampled_from(["set", "extend", "increment", "remove", "add_note", "delete_note"])
RECORDS = st.dictionaries(st.sampled_from(FIELDS), JSON | OPS).map(
    lambda fields: json.dumps(json.loads(line()) | fields).encode()
)


@given(st.binary() | mangled() | RECORDS)
def test_any_bytes_give_a_pad_or_our_error(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("bytes") / "file"
    path.write_bytes(data)
    for reader in (Scratchpad, Scratchpad.load, Scratchpad.replay):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            try:
                pad = reader(path)
            except ScratchpadError:
                continue
            assert Scratchpad.from_json(pad.add_note("still works").to_json()) == pad
            if reader is Scratchpad:
                assert Scratchpad.replay(path) == pad
