"""How an answer is constrained and read: its thinking, its calls and what it must match."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ayaserver.api.prepare import thinking as thoughts
from ayaserver.api.prepare import tools
from ayaserver.api.prepare.constraints import Grammar
from ayaserver.api.prepare.schemas import ANSWER_RULE, Named
from ayaserver.api.prepare.served import ServedModel
from ayaserver.api.request import Chat, Request
from ayaserver.grammars import lark
from ayaserver.text import grammar as rules_for
from ayaserver.text.answer import Form
from ayaserver.text.calls import Calling
from ayaserver.text.schemas.sets import has_sets


@dataclass(frozen=True, kw_only=True)
class AnswerPlan:
    form: Form
    grammar: Grammar
    stop_token_ids: Sequence[int]  # those of the request that act
    ignored: Sequence[str]
    # Lark for the rest, if the server has ended the thinking: any answer, or only calls.
    after_thought: str | None = None
    calls_after_thought: str | None = None
    schemas: Mapping[str, Named] = field(default_factory=dict)  # by their rules in the grammar

    @property
    def may_decline(self) -> bool:
        """The model may say that it needs no tool, in place of an answer."""
        calling = self.form.calling
        return bool(calling and calling.dialect.no_call and not self.form.constrained)


def plan_answer(
    request: Request, prompt: list[int], asked: Grammar, model: ServedModel
) -> AnswerPlan:
    """`asked` is the request's own constraint."""
    tokenizer = model.tokenizer
    chat = request.input if isinstance(request.input, Chat) else None
    must_call = bool(chat and chat.tools.choice == "required")
    constrained = must_call or bool(asked.json_schema or asked.lark)
    calling = thinking = None
    if chat and chat.tools.may_call:
        dialect = tokenizer.chat.choose(tools=True, documents=bool(chat.documents)).dialect
        calling = tools.calling_for(request, chat, asked, dialect)
    if chat:
        thinking = thoughts.thinking_for(request, chat, prompt, tokenizer, constrained)
    markers = [*(calling.dialect.markers if calling else ())]
    markers += (thinking.start, thinking.end) if thinking else ()
    exact = calling if calling and calling.exact else None
    shown = {tokenizer.added_ids[marker] for marker in markers if marker in tokenizer.added_ids}
    if constrained or exact:  # the grammar takes these for text
        shown |= tokenizer.vocabulary.skipped - tokenizer.vocabulary.markers
    schema = request.constraints[0].schema if asked.json_schema else None
    form = Form(
        thinking=thinking,
        calling=calling,
        constrained=constrained,
        sets=schema if schema and has_sets(schema) else None,
        stops=() if constrained else request.stop,
        keep_stop=request.include_stop_str_in_output,
        marker_ids=frozenset(shown),
    )

    stop_token_ids = (
        _ending_tokens(request, model) if constrained or exact else request.stop_token_ids
    )
    idle = {
        "tools": chat and chat.tools.may_call and not calling,
        request.names.stop: constrained and request.stop,
        "stop_token_ids": len(stop_token_ids) < len(request.stop_token_ids),
    }
    plan = AnswerPlan(
        form=form,
        grammar=asked,
        stop_token_ids=stop_token_ids,
        ignored=[
            *(name for name, is_idle in idle.items() if is_idle),
            *thoughts.without_effect(request, chat, thinking, tokenizer),
        ],
        schemas={ANSWER_RULE: Named(asked.field, schema)} if schema else {},
    )
    if exact or (constrained and thinking):
        return _with_grammar(plan, exact, must_call, model)
    return plan


def _ending_tokens(request: Request, model: ServedModel) -> Sequence[int]:
    """A stop token that is plain text would cut a match short, so it is the last resort."""
    markers = [t for t in request.stop_token_ids if t in model.tokenizer.vocabulary.markers]
    return markers if markers or model.eos_token_ids else request.stop_token_ids


def _with_grammar(
    plan: AnswerPlan, calling: Calling | None, must_call: bool, model: ServedModel
) -> AnswerPlan:
    """One grammar for all of the answer, so that the backend tries it before any output."""
    form, asked, thinking = plan.form, plan.grammar, plan.form.thinking
    ends = {*model.eos_token_ids, *plan.stop_token_ids}
    markers = frozenset(
        t for t in model.tokenizer.vocabulary.markers - ends if t < model.vocab_size
    )
    added = rules_for.AddedTokens(model.tokenizer.added_ids, markers)
    rules, schemas, answers = [rules_for.TEXT], dict(plan.schemas), []
    if calling:
        for_tools, by_rule = tools.tool_rules(calling, plan.may_decline)
        rules += [*rules_for.calls(calling, len(by_rule), added), *for_tools]
        schemas |= by_rule
        answers.append("calls")
    if asked.json_schema and not must_call:
        rules.append(f"{ANSWER_RULE}: {lark.json_value(json.loads(asked.json_schema))}")
        answers.append(ANSWER_RULE)
    if asked.lark:
        rules.append(asked.lark.replace("start", "match", 1))
        answers.append("match")
    if calling and not form.constrained:
        rules += rules_for.text_then_calls(calling, thinking, added)
    else:
        rules += [f"answer: {' | '.join(answers)}", "first_answer: answer"]
    if thinking:
        rules += rules_for.thought(thinking, form.constrained, added)

    def starting(rule: str) -> str:
        return "\n".join([f"start: {rule}", *rules])

    name = "tools" if calling else asked.field
    return replace(
        plan,
        grammar=Grammar(field=name, lark=starting("thought" if thinking else "answer")),
        after_thought=starting("after_thought") if thinking else None,
        calls_after_thought=starting(f"{rules_for.GAP} calls") if thinking and calling else None,
        schemas=schemas,
    )
