"""Which servers are on the card at once, from an estimate of the memory that each takes."""

from collections.abc import Iterable
from dataclasses import dataclass

from benchmarks.serving.contenders import CONTENDERS, WEIGHT_BYTES, server_of
from benchmarks.serving.models import Model, read_config
from benchmarks.serving.part import Part
from benchmarks.serving.workloads import MAX_BATCHED_TOKENS, WORKLOADS, Traffic

GIB = 2**30
# The driver's context, graphs and workspaces.
RUNTIME_BYTES = {"torch": 1.75 * GIB, "vllm": 2.25 * GIB, "transformers": 2.25 * GIB}
KV_SCALE_BYTES = 4  # beside each head of our 8-bit cache. vLLM gets these bytes too

Seat = tuple[Model, str]  # a model and a contender: one server
Seats = dict[Seat, int]  # servers that run side by side, with each one's tokens of KV cache


@dataclass
class Turn:
    """One start of some servers, and the parts that are timed on it."""

    seats: Seats
    parts: list[tuple[Part, list[str]]]  # each with its contenders in this turn
    shared: bool = False  # whether more parts may join


def schedule(parts: Iterable[Part], room: float, dtype: str) -> list[Turn]:
    """`room` is the bytes that servers may share. One that is larger still gets a turn alone.

    A part's turns follow each other, so that its ratios are between figures close in time.
    """

    def fits(seats: Seats) -> bool:
        sizes = (server_bytes(seat, tokens, dtype) for seat, tokens in seats.items())
        return len(seats) == 1 or sum(sizes) <= room

    sittings: list[list[Turn]] = []
    for part in parts:
        groups: list[Seats] = []
        needs = _needs(part)
        for seat in (seat for seat in needs if seat[1] not in part.alone):
            roomy = (group for group in groups if fits(group | {seat: needs[seat]}))
            if (group := next(roomy, None)) is None:
                groups.append(group := {})
            group[seat] = needs[seat]
        sociable = len(groups) == 1 and not part.startups
        groups += [{seat: needs[seat]} for seat in needs if seat[1] in part.alone]
        turns = [Turn(group, [(part, _seated(part, group))]) for group in groups]
        turns = turns or [Turn({}, [(part, [])])]  # only its starts are timed
        hosts = (s for s in sittings if s[0].shared and fits(_joined(s[0].seats, groups[0])))
        if sociable and (host := next(hosts, None)):
            host[0].seats = _joined(host[0].seats, groups[0])
            host[0].parts += turns[0].parts
            host += turns[1:]
        else:
            turns[0].shared = sociable
            sittings.append(turns)
    return [turn for sitting in sittings for turn in sitting]


def _seated(part: Part, seats: Seats) -> list[str]:
    return [name for _, host in seats for name in part.contenders if server_of(name) == host]


def _needs(part: Part) -> Seats:
    """Steady traffic's pace is set by a peer, so there the peers come first."""
    paced = any(isinstance(WORKLOADS[work], Traffic) for _, work in part.cells)
    cells = sorted(part.cells, key=lambda cell: paced and CONTENDERS[cell[0]].program != "vllm")
    needs: Seats = {}
    for name, work in cells:
        needs = _joined(needs, {(part.model, server_of(name)): WORKLOADS[work].kv_tokens})
    return needs


def _joined(first: Seats, second: Seats) -> Seats:
    return {seat: max(first.get(seat, 0), second.get(seat, 0)) for seat in first | second}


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
    rest = kv_bytes(seat, kv_tokens, dtype) + RUNTIME_BYTES[contender.engine]
    return matrices + (embeddings + activations) * itemsize + rest


def _heads(config: dict) -> tuple[int, int, int]:
    """A head's width, and how many a token's queries and its keys have."""
    heads = config["num_attention_heads"]
    width = config.get("head_dim") or config["hidden_size"] // heads
    return width, heads, config.get("num_key_value_heads") or heads


def _itemsize(dtype: str) -> int:
    return 4 if dtype == "float32" else 2
