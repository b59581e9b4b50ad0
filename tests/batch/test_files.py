import gzip
import json
import shutil
from pathlib import Path

import pytest

from ayaserver.api import limits
from ayaserver.batch.lines import CHAT, PRIORITY, read_lines
from ayaserver.batch.results import ResultFile
from ayaserver.batch.source import Source
from ayaserver.errors import StartupError


def request(name, text="Grüße\u2028世界", **more):
    body = {"messages": [{"role": "user", "content": text}], **more}
    line = {"custom_id": name, "method": "POST", "url": CHAT, "body": body}
    return json.dumps(line, ensure_ascii=False)


def lines_of(folder, data):
    (folder / "in").write_bytes(data if isinstance(data, bytes) else data.encode())
    return list(read_lines(Source(str(folder / "in"))))


CLEAN = f"{request('a')}\n\n \t\n{request('b')}\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + CLEAN.replace("\n", "\r")).encode("utf-16-be"),
        CLEAN.rstrip().replace("POST", " post ").replace("/v1", "/openai/v1").encode(),
        CLEAN.replace("/v1", "").encode(),
        CLEAN.replace("\n{", "\n\ufeff{").encode(),
        gzip.compress(CLEAN.encode("utf-8-sig"), mtime=0),
    ],
    ids=["mark", "powershell", "cr", "spelling", "azure", "joined", "gzip"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    clean = lines_of(tmp_path, CLEAN)
    assert [(line.number, line.fault) for line in clean] == [(1, None), (4, None)]
    assert lines_of(tmp_path, saved) == clean
    assert Source(str(tmp_path / "in")).count() == 2


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_a_file_in_another_encoding_is_refused_with_the_cause(tmp_path, encoding):
    with pytest.raises(StartupError, match=r"--input .* neither UTF-8, nor UTF-16 with a byte"):
        lines_of(tmp_path, CLEAN.encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_half_an_emoji_in_utf_16_is_replaced(tmp_path, encoding):
    saved = ("\ufeff" + request("a", "x\ud83d!")).encode(encoding, "surrogatepass")
    assert lines_of(tmp_path, saved) == lines_of(tmp_path, request("a", "x\ufffd!"))


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (
            "{'a': 1}",
            "The line is not JSON: Expecting property name enclosed in double quotes, at col",
        ),
        ("[1]", "one JSON object on one line"),
        ('{"body": {}}', "'custom_id' is required"),
        (request(True), "a text or an integer"),
        ('{"custom_id": "x"}', "'body' must be an object"),
        (request("x").replace("POST", "GET"), "'method'"),
        (request("x").replace(CHAT, "/v1/embeddings"), "'url'"),
        (request("a"), "An earlier line"),
        (request("x", "é").encode("latin-1"), "Save it as UTF-8"),
        pytest.param(request("x", "x" * 2 * limits.BODY_BYTES), "over 4 MiB", id="long"),
    ],
)
def test_a_bad_line_spoils_no_other(tmp_path, bad, said):
    parts = [each if isinstance(each, bytes) else each.encode() for each in (request("a"), bad)]
    first, second, third = lines_of(tmp_path, b"\n".join([*parts, request("z").encode()]))
    assert said in str(second.fault)
    assert (first.fault, second.number, third.fault, third.number) == (None, 2, None, 3)


REQUESTS = [json.loads(request(name)) for name in "ab"]


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (json.dumps(REQUESTS), "is a JSON array"),
        (json.dumps(REQUESTS, indent=2), "is a JSON array"),
        (f"[\n{request('a')},\n{request('b')}\n]", "is a JSON array"),
        (json.dumps(REQUESTS[0], indent=2), "is indented JSON"),
        ("\ufeffcustom_id,prompt\r\n" + "a,Hi\r\n" * 50, "looks like CSV"),
        ("custom_id;prompt\na;Hi", "looks like CSV"),
        ("Hello", "is not JSONL"),
    ],
)
def test_a_file_of_another_kind_gets_one_message(tmp_path, saved, said):
    with pytest.raises(StartupError, match=f"{said}.*one JSON object on one line"):
        lines_of(tmp_path, saved)


@pytest.mark.parametrize("first", ["Requests, March", "[1]", "{"])
def test_a_stray_first_line_fails_alone(tmp_path, first):
    faults = [bool(line.fault) for line in lines_of(tmp_path, f"{first}\n{CLEAN}")]
    assert faults == [True, False, False]


def backwards(value, but=()):
    if isinstance(value, dict):
        return {k: value[k] if k in but else backwards(value[k], but) for k in reversed(value)}
    return [backwards(item, but) for item in value] if isinstance(value, list) else value


SCHEMA = {"type": "object", "properties": {"why": {}, "verdict": {}}}


@pytest.mark.parametrize(
    ("fields", "seen"),
    [
        ({"response_format": {"type": "x", "json_schema": {"schema": SCHEMA}}}, "properties"),
        ({"tools": [{"type": "x", "function": {"name": "f", "parameters": SCHEMA}}]}, "parameters"),
        ({"documents": [{"title": "a", "text": "b"}]}, "documents"),
    ],
)
def test_the_order_of_keys_counts_only_where_the_model_sees_it(tmp_path, fields, seen):
    line = json.loads(request("a", max_tokens=5, **fields))
    original, same, other = (
        lines_of(tmp_path, json.dumps(each))[0].digests[0]
        for each in (line, backwards(line, but=[seen]), backwards(line))
    )
    assert original == same != other


def test_lines_run_whole_and_at_low_priority_unless_they_say_otherwise(tmp_path):
    low, own = lines_of(tmp_path, f"{request('a', stream=True)}\n{request('b', priority=0)}")
    assert (low.body["priority"], own.body["priority"]) == (PRIORITY, 0)
    assert "stream" not in low.body


def finish(path, lines):
    results = ResultFile(str(path))
    for line in (line for line in lines if not results.claim(line)):
        if line.fault:
            results.add_fault(line)
        else:
            results.add_reply(line, 200, {"id": "é\u2028"})
    results.settle()
    results.close()
    return results


def test_output_cut_at_any_byte_is_completed_exactly(tmp_path):
    lines, output = lines_of(tmp_path, f"{CLEAN}oops\n{request('a')}"), tmp_path / "out"
    finish(output, lines)
    whole = output.read_bytes()
    assert len(whole.decode().splitlines()) == 4
    for length in range(len(whole) + 1):
        output.write_bytes(whole[:length] + b"\0" * (length % 3))
        finish(output, lines)
        assert output.read_bytes() == whole, length


def test_a_resumed_run_counts_the_failures_that_still_stand(tmp_path):
    finish(tmp_path / "out", lines_of(tmp_path, f"{CLEAN}oops\nmended"))
    again = finish(tmp_path / "out", lines_of(tmp_path, f"{CLEAN}oops\n{request('c')}"))
    assert (again.written, again.failed, again.failed_before) == (1, 0, 1)


def test_results_that_version_0_2_0_stored_are_resumed_with_nothing_rerun(tmp_path):
    """That version took its hashes after it had turned numbers such as 2.0 into integers."""
    stored = Path(__file__).parent / "stored-0.2.0"
    output = shutil.copy(stored / "results.jsonl", tmp_path / "out")
    lines = list(read_lines(Source(str(stored / "requests.jsonl"))))
    for line in lines:
        line.fingerprint = "of any model"
    again = finish(output, lines)
    assert (len(lines), again.written, again.superseded, again.failed_before) == (9, 0, 0, 2)
    assert output.read_bytes() == (stored / "results.jsonl").read_bytes()
    assert repr(lines[0].body["temperature"]) == "2.0"


def test_a_moved_line_is_done_and_a_changed_one_is_not(tmp_path):
    finish(tmp_path / "out", lines_of(tmp_path, CLEAN))
    again = finish(tmp_path / "out", lines_of(tmp_path, f"{request('b')}\n{request('a', 'New')}"))
    assert (again.written, again.superseded) == (1, 1)


@pytest.mark.parametrize("text", [CLEAN, request("a"), "Notes"])
def test_another_file_is_not_written_to(tmp_path, text):
    (tmp_path / "out").write_text(text)
    with pytest.raises(StartupError, match="left alone"):
        ResultFile(str(tmp_path / "out"))
    assert (tmp_path / "out").read_text() == text


@pytest.mark.parametrize(("line_end", "encoding"), [("\r", "utf-8"), ("\r\n", "utf-16")])
def test_output_that_was_saved_in_another_way_is_kept(tmp_path, line_end, encoding):
    finish(output := tmp_path / "out", lines_of(tmp_path, CLEAN))
    output.write_bytes(saved := output.read_text("utf-8").replace("\n", line_end).encode(encoding))
    with pytest.raises(StartupError, match="save it as UTF-8"):
        ResultFile(str(output))
    assert output.read_bytes() == saved


def test_two_runs_do_not_share_an_output(tmp_path):
    first = ResultFile(str(tmp_path / "out"))
    with pytest.raises(StartupError, match="Another run"):
        ResultFile(str(tmp_path / "out"))
    first.close()
