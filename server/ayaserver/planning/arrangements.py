"""The ways to lay a model over devices. Each gives their budgets, before the KV cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ayaserver.errors import StartupError
from ayaserver.models.weights import EMBEDDING, HEAD, layer_name, module_names
from ayaserver.planning import memory
from ayaserver.planning.device_map import balance
from ayaserver.planning.memory import Footprint
from ayaserver.planning.plan import DeviceBudget
from ayaserver.settings import Settings


@dataclass(frozen=True)
class Arrangement:
    device_map: dict[str, str]
    devices: list[DeviceBudget]
    seconds_per_token: float | None  # to read the weights once


def mapped(
    device_map: dict[str, str],
    available: Sequence[DeviceBudget],
    sizes: Footprint,
    settings: Settings,
    step_tokens: int,
) -> Arrangement:
    """Whole modules on the devices that a map names."""
    used = [device for device in available if device.name in device_map.values()]
    graphs = len(used) == 1 and used[0].name != "cpu" and not settings.enforce_eager
    devices, read_bytes = [], []
    for device in used:
        held = {module for module, name in device_map.items() if name == device.name}
        layers = sum(layer_name(index) in held for index in range(sizes.model.layers))
        read = sum(sizes.modules[module] for module in held - {EMBEDDING})
        own_table = EMBEDDING in held and not sizes.model.tied_embeddings
        logits = (HEAD in held) * sizes.logits(settings.max_num_seqs)
        filled = replace(
            device,
            layers=layers,
            weights_bytes=read + own_table * sizes.embedding,
            activations_bytes=sizes.activations(step_tokens) + logits,
            graphs_bytes=graphs * sizes.graphs(settings.max_num_seqs, step_tokens),
            kv_bytes_per_token=layers * sizes.kv_per_token,
        )
        devices.append(filled)
        read_bytes.append(read)
    return Arrangement(device_map, devices, _seconds(devices, read_bytes))


def balanced(
    cards: Sequence[DeviceBudget], sizes: Footprint, settings: Settings, step_tokens: int
) -> Arrangement:
    """Runs of layers over all of `cards`."""
    first, tied = cards[0].name, sizes.model.tied_embeddings
    head = first if tied else cards[-1].name
    room = {card.name: card.spare_bytes - sizes.activations(step_tokens) for card in cards}
    room[first] -= sizes.embedding
    room[head] -= sizes.norm + sizes.logits(settings.max_num_seqs) + (not tied) * sizes.embedding
    # Where nothing fits anyway, layers spread evenly show best by how much.
    device_map = balance(sizes.model, {name: max(1, left) for name, left in room.items()}, head)
    return mapped(device_map, cards, sizes, settings, step_tokens)


def parallel(
    cards: Sequence[DeviceBudget], sizes: Footprint, settings: Settings, step_tokens: int
) -> Arrangement:
    """vLLM's way: each pipeline stage has a run of layers, and slices them over its cards."""
    model, width = sizes.model, settings.tensor_parallel_size
    stages = settings.pipeline_parallel_size
    if model.heads % width or (model.kv_heads % width and width % model.kv_heads):
        raise StartupError(
            f"--tensor_parallel_size {width} does not divide the model's {model.heads} attention "
            f"heads and {model.kv_heads} KV heads. Choose a size that does, or use "
            "--pipeline_parallel_size."
        )
    if stages > model.layers:
        raise StartupError(
            f"--pipeline_parallel_size {stages} is more than the model's {model.layers} layers."
        )
    counts = [model.layers // stages] * stages
    for extra in range(model.layers % stages):  # vLLM spares the last stage, which has the head
        counts[-2 - extra] += 1

    devices, read_bytes = [], []
    for rank, card in enumerate(cards):
        stage = rank // width
        layers, last = counts[stage], stage == stages - 1
        read = (layers * sizes.layer + last * sizes.embedding) // width + last * sizes.norm
        own_table = stage == 0 and not (last and model.tied_embeddings)
        logits = last * sizes.logits(settings.max_num_seqs)
        filled = replace(
            card,
            layers=layers,
            weights_bytes=read + own_table * sizes.embedding // width,
            activations_bytes=sizes.activations(step_tokens) // width + logits,
            graphs_bytes=0 if settings.enforce_eager or card.name == "cpu" else memory.GRAPH_BYTES,
            kv_bytes_per_token=layers * sizes.kv_per_token // min(width, model.kv_heads),
        )
        devices.append(filled)
        read_bytes.append(read)

    leaders = devices[::width]
    names = [device.name for device in leaders for _ in range(device.layers)]
    places = [names[0], *names, names[-1], names[-1]]
    device_map = dict(zip(module_names(model), places, strict=True))
    seconds = _seconds(leaders, read_bytes[::width])
    if cards[0].name == "cpu":
        devices = [_one_host(devices, model.layers)]
    return Arrangement(device_map, devices, seconds)


def _one_host(ranks: Sequence[DeviceBudget], layers: int) -> DeviceBudget:
    return replace(
        ranks[0],
        layers=layers,
        weights_bytes=sum(rank.weights_bytes for rank in ranks),
        activations_bytes=sum(rank.activations_bytes for rank in ranks),
        runtime_bytes=sum(rank.runtime_bytes for rank in ranks),
        kv_bytes_per_token=sum(rank.kv_bytes_per_token for rank in ranks),
    )


def _seconds(devices: Sequence[DeviceBudget], read_bytes: Sequence[int]) -> float | None:
    seconds = 0.0
    for device, size in zip(devices, read_bytes, strict=True):
        if not device.bandwidth:
            return None
        seconds += size / device.bandwidth
    return seconds
