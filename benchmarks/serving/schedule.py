"""Which servers are on the card at once, from an estimate of the memory that each takes."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.serving.contenders import CONTENDERS, WEIGHT_BYTES, server_of
from benchmarks.serving.models import Model, read_config
from benchmarks.serving.part import Part
from benchmarks.serving.workloads import MAX_BATCHED_TOKENS, MAX_MODEL_LEN, WORKLOADS

GIB = 2**30
RUNTIME_BYTES = 2.25 * GIB  # the driver's context, graphs and workspaces
KV_SCALE_BYTES = 4  # beside each head of our 8-bit cache. vLLM gets these bytes too

Seat = tuple[Model, str]  # a model and a contender: one server
Seats = dict[Seat, int]  # servers that run side by side, with each one's tokens of KV cache


@dataclass
class Turn:
    """Some of a part's contenders, and every server that is up while they are timed."""

    part: Part
    names: list[str]
    seats: Seats


def schedule(parts: list[Part], room: float, dtype: str) -> list[Turn]:
    """`room` is the bytes that servers may share. One that is larger still gets a turn alone.

    Parts keep their order. A server that is in two turns in a row stays up.
    """

    def fits(seats: Seats) -> bool:
        sizes = (server_bytes(seat, tokens, dtype) for seat, tokens in seats.items())
        return len(seats) == 1 or sum(sizes) <= room

    turns, needs = [], _needs(parts)
    for part in parts:
        groups: list[Seats] = []
        for seat in dict.fromkeys((part.model, server_of(name)) for name in part.contenders):
            roomy = (group for group in groups if fits(group | {seat: needs[seat]}))
            if (group := next(roomy, None)) is None:
                groups.append(group := {})
            group[seat] = needs[seat]
        groups.sort(key=lambda group: not any(map(_is_vllm, group)))
        for group in groups:
            names = [name for name in part.contenders if (part.model, server_of(name)) in group]
            turns.append(Turn(part, names, group))
    wanted = [(index, seat) for index, turn in enumerate(turns) for seat in turn.seats]
    for index, seat in sorted(wanted, key=lambda each: not _is_vllm(each[1])):
        for turn in turns[_first_turn(turns, index, seat, fits) : index]:
            turn.seats[seat] = needs[seat]
    return turns


def _first_turn(turns: list[Turn], index: int, seat: Seat, fits: Callable[[Seats], bool]) -> int:
    """From which turn a server is up. vLLM takes minutes to start, so where there is room, a
    server stays from its last turn, or else starts while some vLLM does."""
    first, own = index, {seat: turns[index].seats[seat]}
    while first and not turns[first].part.startups:
        before = turns[first - 1]
        if seat in before.seats:
            return first
        if before.part.startups or not fits(before.seats | own):
            break
        first -= 1

    def starts_another_vllm(at: int) -> bool:
        new = turns[at].seats.keys() - (turns[at - 1].seats if at else {})
        return any(map(_is_vllm, new - {seat}))

    return max(filter(starts_another_vllm, range(first, index + 1)), default=index)


def _is_vllm(seat: Seat) -> bool:
    return CONTENDERS[seat[1]].program == "vllm"


def _needs(parts: list[Part]) -> Seats:
    """Each server's cache holds its largest workload."""
    needs = {(part.model, name): 2 * MAX_MODEL_LEN for part in parts for name in part.startups}
    for part in parts:
        for name, work in part.cells:
            seat = part.model, server_of(name)
            needs[seat] = max(needs.get(seat, 0), WORKLOADS[work].kv_tokens)
    return needs


def kv_bytes(seat: Seat, tokens: int, dtype: str) -> int:
    config, is_plain = read_config(seat[0]), CONTENDERS[seat[1]].kv_cache_dtype == "auto"
    width, _, heads = _heads(config)
    head_bytes = width * _itemsize(dtype) if is_plain else width + KV_SCALE_BYTES
    return tokens * config["num_hidden_layers"] * 2 * heads * head_bytes


def server_bytes(seat: Seat, kv_tokens: int, dtype: str) -> float:
    model, contender = seat[0], CONTENDERS[seat[1]]
    config, itemsize = read_config(model), _itemsize(dtype)
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    width, *heads = _heads(config)
    layer = hidden * (2 * width * sum(heads) + 3 * inner)
    matrices = config["num_hidden_layers"] * layer * WEIGHT_BYTES.get(contender.weights, itemsize)
    embeddings = config["vocab_size"] * hidden * (1 if config.get("tie_word_embeddings") else 2)
    activations = MAX_BATCHED_TOKENS * (4 * hidden + 3 * inner)
    rest = kv_bytes(seat, kv_tokens, dtype) + RUNTIME_BYTES
    return matrices + (embeddings + activations) * itemsize + rest


def _heads(config: dict) -> tuple[int, int, int]:
    """A head's width, and how many a token's queries and its keys have."""
    heads = config["num_attention_heads"]
    width = config.get("head_dim") or config["hidden_size"] // heads
    return width, heads, config.get("num_key_value_heads") or heads


def _itemsize(dtype: str) -> int:
    return 4 if dtype == "float32" else 2
