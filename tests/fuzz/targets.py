"""Each target sets up in a folder, and returns a function that makes up one case and runs it."""

import contextlib
import io
import json

import numpy as np
import yaml

from ayaserver.api.body import parse_body
from ayaserver.api.formats import CHAT, COMPLETIONS, MESSAGES, PREDICT, RESPONSES
from ayaserver.api.openai.foreign import KNOWN
from ayaserver.api.openai.writer import encode
from ayaserver.api.prepare.served import ServedModel
from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.checkpoint.shards import read_headers
from ayaserver.checkpoint.shipped import SHAPES
from ayaserver.errors import RequestError
from ayaserver.grammars.masks import fill_masks
from ayaserver.grammars.pool import Pool, refusal_of, source_of
from ayaserver.planning.device_map import read_device_map, resolve
from ayaserver.settings import Settings, parse
from ayaserver.settings.fields import COMMANDS, FLAGS
from ayaserver.text.tokenizer import Tokenizer
from tests.fuzz import damage
from tests.support.checkpoints import make_tokenizer
from tests.support.jobs import FIELDS, job_for

AYA = SHAPES / "aya-expanse-8b"
EOS = 2
_SCHEMA = {"type": "object", "properties": {"a": {"type": "array", "maxItems": 2}}}
_CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": []}'}}
_TURN = {"role": "user", "content": [{"type": "text", "text": "Hi"}]}
_TOOLS = [{"type": "function", "function": {"name": "f", "parameters": _SCHEMA}}]
_HISTORY = [
    {"role": "assistant", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "1"},
]
_FORMAT = {"type": "json_schema", "json_schema": {"name": "a", "schema": _SCHEMA}}
_ITEMS = [
    _TURN,
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
    {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "1", "output": "1"},
]
_BLOCKS = [
    _TURN,
    {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "1"}]},
]
_FLAT_FORMAT = {"format": {"type": "json_schema", "schema": _SCHEMA}}
_BODIES = [
    (RESPONSES, {"input": _ITEMS, "tools": [{"type": "function", **_TOOLS[0]["function"]}]}),
    (RESPONSES, {"input": "a", "text": _FLAT_FORMAT, "reasoning": {"effort": "low"}}),
    (MESSAGES, {"messages": _BLOCKS, "tools": [{"name": "f", "input_schema": _SCHEMA}]}),
    (
        MESSAGES,
        {"messages": [_TURN], "output_config": _FLAT_FORMAT, "thinking": {"type": "adaptive"}},
    ),
    (COMPLETIONS, {"prompt": ["a", "b"], "logit_bias": {"5": 1}, "stop": ["x"], "n": 2}),
    (COMPLETIONS, {"prompt": [[1, 2]], "echo": True, "logprobs": 1, "max_tokens": 0}),
    (COMPLETIONS, {"prompt": "a", "structured_outputs": {"choice": ["a", "b"]}}),
    (PREDICT, {"prompt": "a", "result_length": 5, "guided_json": json.dumps(_SCHEMA)}),
    (CHAT, {"messages": [_TURN], "response_format": _FORMAT, "stream": True}),
    (CHAT, {"messages": [_TURN, *_HISTORY], "tools": _TOOLS, "tool_choice": "required"}),
]


def _model():
    tokenizer = Tokenizer(make_tokenizer())
    return ServedModel(
        tokenizer=tokenizer,
        vocab_size=300,
        max_model_len=4096,
        eos_token_ids=(EOS,),
        reads_predictions=False,
    )


def _job(kind, data, model):
    try:
        return job_for(model, parse_body(data), kind)
    except RequestError as error:
        encode([str(error), error.param])  # a refusal must be fit to send
        raise


def bodies(folder):
    model = _model()

    def case(rng):
        kind, body = rng.choice(_BODIES)
        body = damage.spoil_value(rng, body, [*FIELDS[kind], *sorted(KNOWN)])
        _job(kind, damage.as_file(rng, json.dumps(body, ensure_ascii=rng.random() < 0.5)), model)

    return case


def grammars(folder):
    """From the request to a random answer, which must be JSON if a schema let it finish."""
    model, tokenizer = _model(), make_tokenizer()
    tokenizer.save_pretrained(folder)
    pool = Pool(folder, 300, [EOS])

    def case(rng):
        schema = damage.schema(rng) | {"$defs": {f"d{n}": damage.schema(rng, 2) for n in range(4)}}
        regex = damage.pattern(rng, 4)
        field = rng.choice(
            [{"guided_json": schema}] * 4
            + [{"guided_json": damage.spoil_value(rng, schema)}, {"guided_regex": regex}]
            + [{"guided_regex": damage.spoil_text(rng, regex)}]
            + [{"guided_choice": rng.sample(damage.TEXTS, 3)}]
        )
        job = _job(COMPLETIONS, json.dumps({"prompt": "a"} | field).encode(), model)
        sampling = job.sequences[0][1]
        if not (source := source_of(sampling)):
            return
        with contextlib.closing(pool.open(source, (EOS,))) as cursor:
            tokens = _walk(rng, pool, cursor)
            if cursor.failure:
                assert "status" not in cursor.failure, cursor.failure  # a bug in the worker
                raise refusal_of(sampling, cursor.failure)
        if tokens[-1] == EOS:
            text = b"".join(map(model.tokenizer.vocabulary.piece, tokens[:-1])).decode()
            if sampling.json_schema:
                json.loads(text)
            elif choices := job.request.constraints[0].choices:
                assert text in choices, text

    return case


def _walk(rng, pool, cursor):
    tokens, masks = [], np.zeros((3, pool.words), np.int32)
    while len(tokens) < 100 and not cursor.failure:
        pool.poll()
        draft = rng.choices(range(300), k=rng.randrange(3))
        if cursor.late or not fill_masks([cursor], masks, [draft], 1)[0]:
            pool.poll(seconds=0.01)
            continue
        allowed = np.flatnonzero(np.unpackbits(masks[0].view(np.uint8), bitorder="little"))
        tokens.append(int(rng.choice(allowed[: rng.choice([2, 300])])))
        if cursor.advance(tokens[-1]):
            break
    return tokens


def headers(folder):
    tensors = {
        "__metadata__": {"format": "pt"},
        "a": {"dtype": "F16", "shape": [2, 3], "data_offsets": [0, 12]},
        "b": {"dtype": "U8", "shape": [4], "data_offsets": [12, 16]},
    }

    def case(rng):
        header = damage.as_file(rng, json.dumps(damage.spoil_value(rng, tensors)))
        length = len(header) if rng.random() < 0.9 else rng.choice([0, 1, 10**7, 2**64 - 1])
        data = length.to_bytes(8, "little") + header + bytes(16)
        shard = folder / "model.safetensors"
        shard.write_bytes(data if rng.random() < 0.9 else data[: rng.randrange(len(data))])
        read_headers([shard])

    return case


def device_maps(folder):
    model = open_checkpoint(
        Settings(model_dir=str(AYA), load_format="dummy"), need_weights=False
    ).architecture
    good = {"": 0, "model.layers": "cuda:1", "model.layers.1": "cpu"}

    def case(rng):
        entries = damage.spoil_value(rng, good, ["lm_head", "model.layers.3.mlp", "model.norm"])
        spec = rng.choice([json.dumps, yaml.safe_dump])(entries)
        if rng.random() < 0.7:
            (folder / "map").write_bytes(damage.as_file(rng, spec))
            spec = "map"
        resolve(
            read_device_map(damage.spoil_text(rng, spec) if rng.random() < 0.2 else spec), model, 2
        )

    return case


def flags(folder):
    names = sorted(FLAGS)
    usual = ["1", "8", "0.5", "2GiB", "0=20GiB,cpu=1GiB", "a=b", "2xmi210", "nf4", "vllm", "8k"]

    def word(rng):
        text = rng.choice([*usual * 4, *damage.TEXTS, *map(str, damage.NUMBERS)])
        text = damage.spoil_text(rng, text) if rng.random() < 0.2 else text
        return text.replace("\0", "").replace("\ud800", "")  # no command line can hold these

    def case(rng):
        argv, environ = [*rng.choice([[], [rng.choice(list(COMMANDS))]]), "--model_dir", "m"], {}
        for name in rng.sample(names, rng.randint(1, 3)):
            flag = f"--{name}" if rng.random() < 0.9 else f"--{damage.spoil_text(rng, name)}"
            ways = [
                [flag, word(rng)],
                [f"{flag}={word(rng)}"],
                [flag],
                [flag, word(rng), word(rng)],
            ]
            if rng.random() < 0.2:
                environ[rng.choice(["AYASERVER_", ""]) + name.upper()] = word(rng)
            else:
                argv += rng.choice(ways)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
            parse(argv, environ)

    return case


TARGETS = {each.__name__: each for each in (bodies, grammars, headers, device_maps, flags)}
