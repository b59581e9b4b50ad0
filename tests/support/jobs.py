"""From a body to its job, as the service does it for a caller without a key."""

from ayaserver.api.anthropic.messages import MessagesBody
from ayaserver.api.callers import UNNAMED
from ayaserver.api.formats import CHAT, COMPLETIONS, MESSAGES, PREDICT, RESPONSES
from ayaserver.api.openai.chat import ChatBody
from ayaserver.api.openai.completions import CompletionBody
from ayaserver.api.openai.predict import PredictBody
from ayaserver.api.openai.responses.body import ResponseBody
from ayaserver.api.prepare.jobs import make_job
from ayaserver.api.prepare.sampling import Owner

FIELDS = {
    COMPLETIONS: CompletionBody.__struct_fields__,
    PREDICT: PredictBody.__struct_fields__,
    CHAT: ChatBody.__struct_fields__,
    RESPONSES: ResponseBody.__struct_fields__,
    MESSAGES: MessagesBody.__struct_fields__,
}


def job_for(model, body, kind=None):
    request, _ = (kind or (CHAT if "messages" in body else COMPLETIONS)).read(body)
    return make_job(request, model, Owner(UNNAMED, request_id="", adapter=""))
