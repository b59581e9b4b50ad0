import json

from ayaserver.engine.scheduling.scheduler import Scheduler
from benchmarks import steps
from benchmarks.serving.workloads import Interrupted, Workload


def test_each_budget_computes_the_whole_work(tiny, tmp_path, monkeypatch, capsys):
    config = json.loads((tiny() / "config.json").read_text()) | {"max_position_embeddings": 8192}
    (tmp_path / "config.json").write_text(json.dumps(config))
    chat = Interrupted("chat", 2, 5, 4, articles=1, article_tokens=100, after_seconds=0.01)
    monkeypatch.setattr(steps, "WORK", {"prompt": Workload("prompt", 1, 600, 1), "chat": chat})
    sizes = []

    def launched(scheduler, step, late, real=Scheduler.launched):
        sizes.append(sum(chunk.num_tokens for chunk in step))
        real(scheduler, step, late)

    monkeypatch.setattr(Scheduler, "launched", launched)
    flags = [f"--shapes={tmp_path}", "--repeats=1", "--max_num_batched_tokens=8192"]
    steps.main(["32b-int8", *flags])
    assert (sizes.count(600), sizes.count(512), sizes.count(88)) == (2, 2, 2)
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[-3:]]
    assert [(row[0], row[1], row[5]) for row in rows] == [
        ("| prompt: tokens/s", "512", "≥ 0.8"),
        ("| chat: tokens/s", "default", "≥ 0.93"),
        ("| chat: p99 between tokens (ms)", "default", "≤ 0.2"),
    ]
