"""Fills in a request's length and its template's variables from the server's defaults."""

from msgspec.structs import replace

from ayaserver.api.prepare import thinking
from ayaserver.api.prepare.served import ServedModel
from ayaserver.api.refusals import invalid
from ayaserver.api.request import Chat, Request, Tools
from ayaserver.text.dialects import DESCRIBED


def with_defaults(request: Request, model: ServedModel) -> Request:
    if isinstance(chat := request.input, Chat):
        request = replace(request, input=_chat_with_defaults(chat, request, model))
    if (most := model.generation.max_new_tokens) is None:
        return request
    asked, usual = request.max_tokens, request.default_max_tokens or most
    if not model.generation.is_capped:
        return replace(request, default_max_tokens=usual)
    if request.min_tokens > most:
        raise invalid("min_tokens", f"this server's answers have at most {most} tokens")
    return replace(
        request, max_tokens=asked and min(asked, most), default_max_tokens=min(usual, most)
    )


def _chat_with_defaults(chat: Chat, request: Request, model: ServedModel) -> Chat:
    return replace(
        chat,
        variables=model.template_variables | thinking.template_variables(request) | chat.variables,
        tools=chat.tools if _shows_tools(chat, model) else Tools(choice="none"),
    )


def _shows_tools(chat: Chat, model: ServedModel) -> bool:
    """Tools that may not be called stay, as in vLLM, unless the prompt would ask for a call."""
    if chat.tools.choice != "none":
        return True
    dialect = model.tokenizer.chat.choose(tools=True, documents=bool(chat.documents)).dialect
    return not (model.hides_barred_tools or dialect is DESCRIBED or dialect.no_call)
