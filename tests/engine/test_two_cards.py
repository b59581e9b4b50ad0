"""The loader and the decoder over two cards, with torch's fake tensors.

These have a shape and a device but no values, and refuse an operation that mixes devices.
"""

import json
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from dataclasses import fields, replace
from types import SimpleNamespace

import pytest
from safetensors.torch import load_file
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.contract import Sampling
from ayaserver.engine.execution import forward as forward_module
from ayaserver.engine.execution import runner as runner_module
from ayaserver.engine.execution.runner import Runner
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.step import Chunk
from ayaserver.kernels.batch import Batch
from ayaserver.kernels.packed import PackedMatrix, _values_by_byte
from ayaserver.kernels.suite import NAMES, Kernels
from ayaserver.layers import decoder as decoder_module
from ayaserver.layers.decoder import Decoder
from ayaserver.loading import load, reader
from ayaserver.models.adapters import NO_ADAPTERS, LoraPool
from ayaserver.settings import Settings
from tests.support.planning import plan_for

# A torch built without CUDA cannot index even a fake tensor on "cuda".
CARDS = "meta:0", "meta:1"
SECOND_HALF = {"": 0, "model.layers.1": 1, "model.norm": 1}


class WithoutValues(TorchFunctionMode):
    """Answers what fake tensors cannot: the scan's norms, and pinning."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is Tensor.pin_memory:
            return args[0]
        if function is Tensor.__float__ and isinstance(args[0], FakeTensor):
            return 1.0
        return function(*args, **(kwargs or {}))


class InThisThread:
    """Stands in for the loader's threads, which torch's modes do not reach."""

    def __init__(self, threads):
        pass

    def submit(self, work, *arguments):
        future = Future()
        future.set_result(work(*arguments))
        return future

    def shutdown(self, cancel_futures):
        pass


class Cards:
    """Keeps the current card. Triton launches there, whatever card its tensors are on."""

    def __init__(self):
        self.current, self.used = CARDS[0], set()

    @contextmanager
    def device(self, device):
        before, self.current = self.current, str(device)
        yield
        self.current = before

    def kernels(self, card):
        kernels = Kernels()
        kernels.sample = lambda logits, params: logits.argmax(-1)  # the reference reads values
        kernels.lora = lambda x, base, updates, groups, gated, may_fork: base(x)
        kernels.process_logits = lambda logits, changes: None
        for name in (*NAMES, "linear"):
            setattr(kernels, name, self._launcher(card, getattr(kernels, name)))
        return kernels

    def _launcher(self, card, kernel):
        def launch(*arguments):
            leaves = tree_leaves(arguments)
            for held in [leaf for leaf in leaves if isinstance(leaf, Batch | PackedMatrix)]:
                leaves += [getattr(held, field.name) for field in fields(held)]
            places = {str(leaf.device) for leaf in leaves if isinstance(leaf, Tensor)}
            assert places == {card}, "a tensor is on the wrong card"
            assert self.current == card, "the wrong card is current"
            self.used.add(card)
            return kernel(*arguments)

        return launch


@pytest.fixture
def run(monkeypatch):
    """Load a checkpoint over two cards, and take a step with a decoding row and a prompt."""
    cards = Cards()
    for module in (decoder_module, runner_module):
        monkeypatch.setattr(module, "on", cards.device)
    monkeypatch.setattr(load, "ThreadPoolExecutor", InThisThread)
    monkeypatch.setattr(load, "require_content", lambda reader, name: None)  # it reads values

    def run(folder, device_map, lora_pool=NO_ADAPTERS, **flags):
        checkpoint = open_checkpoint(Settings(model_dir=str(folder)))
        plan = plan_for(folder, "2xmi210", device_map=json.dumps(device_map), **flags)
        places = {name: card.replace("cuda", "meta") for name, card in plan.device_map.items()}
        plan = replace(plan, device_map=places)
        sampling = Sampling(
            max_tokens=1, logprobs=1, prompt_logprobs=1, logit_bias={5: 1.0}, adapter="a"
        )
        chunks = []
        for block, start in ((1, 4), (2, 0)):
            request = Sequence(str(block), [7] * 5, sampling)
            request.blocks = [block]
            chunks.append(Chunk(request, start, 5, samples=True, scored=range(start, 4)))
        # safetensors cannot make fake tensors, so the file is read beforehand.
        saved = load_file(folder / "model.safetensors")
        file = SimpleNamespace(keys=saved.keys, get_slice=saved.get, get_tensor=saved.get)
        monkeypatch.setattr(reader, "safe_open", lambda *_: file)
        with FakeTensorMode(allow_non_fake_inputs=True), WithoutValues():
            kernels = {card: cards.kernels(card) for card in CARDS}
            decoder = Decoder(checkpoint.architecture, plan, kernels, checkpoint.formats, lora_pool)
            load.load_weights(decoder, checkpoint)
            decoder.allocate_cache(3)
            runner = Runner(decoder, plan)
            launched = runner.sample(chunks, runner.forward(chunks))
        assert cards.used == set(CARDS)
        assert launched.choice.downloaded.shape == (2,)
        return decoder

    yield run
    _values_by_byte.cache_clear()  # it now holds fake tensors


@pytest.mark.parametrize(
    ("family", "quantization", "device_map"),
    [
        ("cohere", "none", SECOND_HALF),
        ("cohere", "int8", {"": 1, "model.layers.1": 0}),
        ("llama", "nf4", SECOND_HALF | {"lm_head": 1}),
    ],
)
def test_every_tensor_is_on_its_card(run, tiny, family, quantization, device_map):
    decoder = run(tiny(family), device_map, quantization=quantization)
    for destination in decoder.destinations:
        module = max((name for name in device_map if destination.name.startswith(name)), key=len)
        assert str(destination.target.device) == CARDS[device_map[module]], destination.name


def test_adapters_and_their_rows_are_on_each_layers_card(run, tiny):
    lora_pool = LoraPool(
        ("a",), 16, frozenset((f"model.layers.{index}", "qkv") for index in (0, 1))
    )
    layers = run(tiny(), SECOND_HALF, lora_pool).layers
    assert [str(layer.attention.qkv_proj.lora.expands.device) for layer in layers] == list(CARDS)


@pytest.mark.parametrize(
    ("owner", "name", "mistake", "message"),
    [
        (decoder_module, "_moved", lambda hidden, device: hidden, "on the wrong card"),
        (Batch, "to", lambda batch, device: batch, "on the wrong card"),
        (decoder_module, "on", lambda device: nullcontext(), "wrong card is current"),
        (forward_module, "upload", lambda host, device: host, "two (different )?devices"),
    ],
)
def test_a_mistake_is_noticed(run, tiny, monkeypatch, owner, name, mistake, message):
    monkeypatch.setattr(owner, name, mistake)
    with pytest.raises((AssertionError, RuntimeError), match=message):
        run(tiny(), SECOND_HALF)
