"""Call the server at the URL given as an argument through LangChain, and print the answers."""

import json
import sys
from typing import Literal

import pydantic
from langchain_openai import ChatOpenAI, OpenAI


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Rome", "Oslo"]


shared = {"base_url": sys.argv[1], "api_key": "none", "model": "tiny", "temperature": 0}
chat = ChatOpenAI(**shared, max_tokens=30, stream_usage=True)
completions = OpenAI(**shared, max_tokens=16)
question = "What is the capital of France?"

whole, chunks = chat.invoke(question), list(chat.stream(question))
answers = {
    "whole": [whole.content, whole.usage_metadata["output_tokens"]],
    "streamed": [
        "".join(chunk.content for chunk in chunks),
        sum(chunks[1:], chunks[0]).usage_metadata["output_tokens"],
    ],
    "structured": chat.with_structured_output(Capital).invoke(question).city,
    "batch": completions.batch(["1, 2, 3,", "4, 5, 6,"], stop=["8"]),
}
print(json.dumps(answers))
