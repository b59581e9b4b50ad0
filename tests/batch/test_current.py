"""Exit 0 means one current result for each line, whatever happens between runs or during one."""

import asyncio
import json
import os
import random
from contextlib import nullcontext

import pytest

from ayaserver.batch import local
from ayaserver.batch.models import Models
from ayaserver.commands import batch
from ayaserver.errors import StartupError
from ayaserver.settings import Settings


class KilledError(Exception):
    pass


class World:
    """Two files, and a runner whose answers say what was asked and of which model."""

    def __init__(self, folder):
        self.input, self.output = folder / "in", folder / "out"
        self.superseded = folder / "out.superseded"
        self.served = {"base": "fp1", "legal": "fp2"}
        self.max_model_len = None
        self.bodies = {name: {"prompt": name, "seed": 0} for name in "abcdef"}
        self.asked, self.given, self.events, self.failures = [], set(), {}, {}
        self.save()

    def save(self):
        lines = [{"custom_id": name, "body": body} for name, body in self.bodies.items()]
        self.input.write_text("".join(json.dumps(line) + "\n" for line in lines))

    def run(self, events=()):
        """Return the lines that were sent. `events` happen before the requests of their numbers."""
        self.asked, self.events = [], dict(events)
        settings = Settings(input=str(self.input), output=str(self.output), concurrency=2)
        assert batch.run(settings) == 0
        self.check()
        return "".join(sorted(self.asked))

    def check(self):
        results = read(self.output)
        assert sorted(result["custom_id"] for result in results) == sorted(self.bodies)
        for result in results:
            status, body = self.due(self.bodies[result["custom_id"]])
            assert result["response"]["status_code"] == status
            assert result["response"]["body"].get("choices") == body.get("choices")
        assert not results or not all(result["error"] for result in results)

    def kept(self):
        results = read(self.output) + read(self.superseded)
        return {result["response"]["body"]["id"] for result in results if not result["error"]}

    def due(self, body):
        if not (fingerprint := self.served.get(body.get("model", "base"))):
            return 404, {"error": {"message": "Not served.", "code": "model_not_found"}}
        if body["prompt"] == f"too long for {fingerprint}" and (self.max_model_len or 0) < 4096:
            return 400, {"error": {"message": "Too long."}}
        return 200, {"choices": [body["prompt"], fingerprint], "system_fingerprint": fingerprint}

    async def models(self):
        return Models(dict(self.served), max_model_len=self.max_model_len)

    async def start(self):
        pass

    async def answer(self, line):
        await asyncio.sleep(0)
        self.events.pop(len(self.asked), lambda: None)()
        self.asked.append(line.custom_id)
        if failure := self.failures.pop(line.custom_id, None):
            return failure[0], {"error": {"message": failure[1]}}
        status, body = self.due(line.body)
        if status == 200:
            body["id"] = f"reply-{len(self.given)}"
            self.given.add(body["id"])
        return status, body

    def replace_output(self):
        (copy := self.output.with_name("copy")).write_bytes(self.output.read_bytes())
        copy.replace(self.output)


def read(path):
    lines = path.read_bytes().splitlines() if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith(b"}")]


def kill():
    raise KilledError


@pytest.fixture
def world(tmp_path, monkeypatch):
    world = World(tmp_path)
    monkeypatch.setattr(local, "load", lambda _: nullcontext(world))
    monkeypatch.setattr(batch.signal, "signal", lambda *_: None)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    return world


@pytest.mark.parametrize("seed", range(8))
def test_exit_0_holds_through_random_edits_and_interruptions(world, seed):
    rng = random.Random(seed)

    def edit():
        name, items = rng.choice("abcdefgh"), list(world.bodies.items())
        rng.shuffle(items)
        world.bodies = {name: dict(reversed(body.items())) for name, body in items}
        world.bodies[name] = {"prompt": rng.choice(["x", "y", "too long for fp1"]), "seed": 0}
        world.bodies[name] |= rng.choice([{}, {}, {"model": "legal"}])
        if rng.random() < 0.3:
            del world.bodies[rng.choice(list(world.bodies))]
        world.save()

    def change_model():
        world.served = {"base": rng.choice(["fp1", "fp3"])}
        world.served |= rng.choice([{}, {"legal": "fp2"}, {"legal": "fp4"}])

    def fail():
        world.failures[rng.choice("abcdefgh")] = rng.choice([500, 503]), "Not now."

    def tear():
        with open(world.output, "ab") as file:
            file.write(b'{"id":"batch_req_0')

    def restore():
        if world.superseded.exists() and world.output.read_bytes().endswith(b"\n"):
            world.output.write_bytes(world.output.read_bytes() + world.superseded.read_bytes())
            world.superseded.unlink()

    world.run()
    successes = 0
    for _ in range(40):
        for change in rng.sample([edit, edit, change_model, fail, tear, restore], rng.randrange(4)):
            change()
        event = rng.choice([kill, edit, change_model, world.replace_output, None, None, None])
        try:
            world.run({rng.randrange(3): event} if event else {})
        except (KilledError, StartupError):
            pass
        else:
            successes += 1
            assert world.run() == ""
        assert world.kept() == world.given
    assert successes >= 5


def test_only_the_lines_of_a_changed_adapter_are_run_again(world):
    world.bodies["b"]["model"] = "legal"
    world.save()
    assert world.run() == "abcdef"
    world.served["legal"] = "retrained"
    assert world.run() == "b"
    assert [result["custom_id"] for result in read(world.superseded)] == ["b"]


@pytest.mark.parametrize("before", [None, 1024])
def test_only_refused_lines_are_run_again_with_a_longer_context(world, before):
    world.bodies["b"]["prompt"], world.max_model_len = "too long for fp1", before
    world.save()
    assert (world.run(), world.run()) == ("abcdef", "")
    world.max_model_len = 4096
    assert (world.run(), world.run()) == ("b", "")


def test_superseded_results_count_again_once_they_are_put_back(world):
    world.run()
    world.output.chmod(0o600)
    world.served["base"] = "a mistake"
    assert world.run() == "abcdef"
    assert {path.stat().st_mode & 0o777 for path in (world.output, world.superseded)} == {0o600}
    world.served["base"] = "fp1"
    world.output.write_bytes(world.output.read_bytes() + world.superseded.read_bytes())
    assert world.run() == ""


def test_another_tools_results_are_set_aside(world):
    theirs = [
        {"id": name, "custom_id": "a", "response": {"status_code": 200, "body": {}}, "error": None}
        for name in ("vllm-1", "batch_req_" + "0" * 32)
    ]
    world.output.write_text("\n".join(map(json.dumps, theirs)))
    assert world.run() == "abcdef"
    assert read(world.superseded) == theirs


@pytest.mark.parametrize(
    "failure",
    [
        (500, "The server failed."),
        (503, "Try again."),
        (400, "Invalid 'x': the schema cannot be enforced. Its process was ended. Try again."),
    ],
)
def test_a_transient_failure_is_not_final(world, failure):
    world.failures["c"] = failure
    with pytest.raises(StartupError, match="failed on 1 of the lines"):
        world.run()
    assert len(read(world.output)) == 6
    assert world.run() == "c"


def test_a_run_in_which_every_line_failed_does_not_succeed(world):
    world.bodies = {name: {"prompt": "too long for fp1"} for name in "ab"}
    world.save()
    for _ in range(2):
        with pytest.raises(StartupError, match="Every line failed"):
            world.run()
    world.served["base"] = "a longer context"
    assert world.run() == "ab"


@pytest.mark.parametrize(
    ("event", "said"),
    [
        (lambda world: world.output.unlink(), "was replaced or removed"),
        (World.replace_output, "was replaced or removed"),
        (lambda world: world.output.write_text(""), "Results were removed"),
        (lambda world: os.truncate(world.input, 10), "--input .* changed"),
        (lambda world: world.served.update(base="new"), "model changed"),
    ],
)
def test_a_change_during_the_run_is_noticed(world, event, said):
    with pytest.raises(StartupError, match=said):
        world.run({3: lambda: event(world)})
    assert world.kept() == world.given or said == "Results were removed"
    world.save()
    world.run()


def test_an_emptied_input_leaves_the_output_alone(world):
    world.run()
    world.input.write_text("")
    with pytest.raises(StartupError, match="--input is empty"):
        world.run()
    assert len(read(world.output)) == 6
