"""The choice of matmuls, under the interpreter. Only the card and its clock are made up."""

import shutil
from types import SimpleNamespace

import pytest
import torch

from ayaserver.kernels import tuning
from ayaserver.kernels.cases import Cases
from ayaserver.kernels.matmul.split_k import MatmulConfig
from ayaserver.kernels.suite import Kernels

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs the interpreter")

CPU = torch.device("cpu")
CONFIG = MatmulConfig(16, 64, 2, 4, 2)


@pytest.fixture
def choose(monkeypatch, tmp_path):
    """Tune as a new process would. `times` are for torch's matmul, then for each split."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    matrix = Cases(device=CPU, quantization="int8").matrix(64, 128)

    def choose(times, card="MI210"):
        facts, clock = SimpleNamespace(name=card, multi_processor_count=8), iter(times)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: facts)
        monkeypatch.setattr(tuning, "microseconds", lambda work, _: work() and next(clock))
        tuner = tuning.Tuner(Kernels(), torch.float16, CPU)
        choice = tuner.matmul([matrix], 16, False, [CONFIG])
        tuner.save()
        return choice and choice.splits

    return choose


def test_the_fastest_is_chosen_and_kept_for_the_same_card(choose):
    assert choose([5, 4, 3, 1, 2, 6, 7]) == 3
    assert choose([]) == 3  # nothing is timed again
    assert choose([1, 2, 3, 4, 5, 6, 7], card="MI300X") is None


@pytest.mark.parametrize("damage", ["{", "[1]", "null"])
def test_a_damaged_file_only_means_timing_again(choose, tmp_path, damage):
    choose([5, 4, 3, 1, 2, 6, 7])
    (file,) = tmp_path.glob("ayaserver-tuning-*.json")
    file.write_text(damage)
    assert choose([5, 1, 3, 4, 2, 6, 7]) == 1


def test_a_change_in_any_folder_of_kernels_means_timing_again(choose, monkeypatch, tmp_path):
    sources = shutil.copytree(tuning.SOURCES, tmp_path / "kernels")
    monkeypatch.setattr(tuning, "SOURCES", sources)
    assert choose([5, 4, 3, 1, 2, 6, 7]) == choose([]) == 3
    changed = sources / "matmul/unpack/int8.py"
    changed.write_text(changed.read_text() + "\n")
    assert choose([5, 1, 3, 4, 2, 6, 7]) == 1
