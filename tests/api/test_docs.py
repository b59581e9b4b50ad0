import re
from pathlib import Path

from openai.types import completion_create_params as completions
from openai.types.chat import completion_create_params as chats

from ayaserver.api import limits
from ayaserver.api.anthropic.messages import MessagesBody
from ayaserver.api.formats import CHAT, PREDICT
from ayaserver.api.openai.foreign import KNOWN, TAGS
from ayaserver.api.openai.responses.body import ResponseBody
from ayaserver.api.openai.templated import TemplatedBody
from ayaserver.contract import Capacity, Stats
from ayaserver.metrics import Metrics
from tests.support.jobs import FIELDS

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "api.md").read_text()


def test_every_field_is_on_the_page():
    names = {*FIELDS[CHAT], *FIELDS[PREDICT], *TAGS}
    for openai in (completions, chats):  # those that we refuse too
        names.update(openai.CompletionCreateParamsBase.__annotations__)
    assert {name for name in names if f"`{name}`" not in PAGE} == set()


def test_what_the_page_calls_unimplemented_is_refused():
    listed = re.findall(r"`(\w+)`", PAGE.partition("not implemented:")[2].partition("\n\n")[0])
    assert listed and set(listed) <= KNOWN - {*FIELDS[CHAT], *FIELDS[PREDICT]}


def test_the_other_apis_fields_are_on_their_pages():
    for file, body in {"responses.md": ResponseBody, "anthropic.md": MessagesBody}.items():
        page = (DOCS / file).read_text()
        own = set(body.__struct_fields__) - set(TemplatedBody.__struct_fields__)
        assert {name for name in own if f"`{name}`" not in page} == set()


def test_every_limit_is_on_the_page():
    table = PAGE.partition("## Limits")[2].partition("## Errors")[0]
    values = {name: value for name, value in vars(limits).items() if name.isupper()}
    assert {name for name, value in values.items() if f"| {value:,} " not in table} == set()


def test_every_metric_is_on_the_page():
    metrics = Metrics("tiny")
    metrics.watch(Stats, Capacity(max_model_len=1, kv_block_tokens=1, kv_blocks=1))
    ours = [each.name for each in metrics.collect() if each.name.startswith(("vllm", "ayaserver"))]
    assert len(ours) > 10
    page = (DOCS / "monitoring.md").read_text()
    assert [name for name in ours if f"`{name}" not in page] == []
