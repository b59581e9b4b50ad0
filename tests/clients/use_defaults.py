"""Use the named client with its default API and settings, and print what it saw.

Each has a chat, a stream, a structured answer and a tool round trip, and sets only a cap on tokens
and a forced call. The address is in the client's usual variables.
"""

import asyncio
import json
import sys
from typing import Literal

import pydantic

MODEL, CAP = "tiny", 100
CAPITAL, WEATHER = "What is the capital of France?", "What is the weather in Paris?"
City = Literal["Paris", "Rome", "Oslo"]
asked = []


class Place(pydantic.BaseModel):
    city: City


def weather(city: City) -> str:
    """Get the weather in a city."""
    asked.append(city)
    return f"In {city} it is snowing."


def user(text):
    return [{"role": "user", "content": text}]


def use_openai():
    import openai

    responses, shared = openai.OpenAI().responses, {"model": MODEL, "max_output_tokens": CAP}
    yield responses.create(**shared, input=CAPITAL).output_text
    with responses.stream(**shared, input=CAPITAL) as stream:
        yield [event.delta for event in stream if event.type == "response.output_text.delta"]
    yield responses.parse(**shared, input=CAPITAL, text_format=Place).output_parsed.city

    shared["tools"] = [openai.pydantic_function_tool(Place, name="weather")]
    forced = {"type": "function", "name": "weather"}
    with responses.stream(**shared, input=WEATHER, tool_choice=forced) as stream:
        [call] = stream.get_final_response().output
    output = weather(call.parsed_arguments.city)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
    yield responses.parse(**shared, input=[*user(WEATHER), call, result]).output_text


def use_agents():
    from agents import Agent, ModelSettings, Runner, function_tool

    agent = Agent(name="helper", model=MODEL, model_settings=ModelSettings(max_tokens=CAP))

    async def stream():
        events = Runner.run_streamed(agent, CAPITAL).stream_events()
        raw = [event.data async for event in events if event.type == "raw_response_event"]
        return [event.delta for event in raw if event.type == "response.output_text.delta"]

    with asyncio.Runner() as loop:
        yield loop.run(Runner.run(agent, CAPITAL)).final_output
        yield loop.run(stream())
        yield loop.run(Runner.run(agent.clone(output_type=Place), CAPITAL)).final_output.city
        forced = ModelSettings(max_tokens=CAP, tool_choice="weather")
        caller = agent.clone(tools=[function_tool(weather)], model_settings=forced)
        yield loop.run(Runner.run(caller, WEATHER)).final_output


def use_pydantic_ai():
    from pydantic_ai import Agent

    name, cap = f"openai:{MODEL}", {"max_tokens": CAP}
    agent = Agent(name, model_settings=cap)
    yield agent.run_sync(CAPITAL).output
    yield list(agent.run_stream_sync(CAPITAL).stream_text(delta=True, debounce_by=None))
    yield agent.run_sync(CAPITAL, output_type=Place).output.city

    def settings(_):
        return cap if asked else cap | {"tool_choice": ["weather"]}

    yield Agent(name, tools=[weather], model_settings=settings).run_sync(WEATHER).output


def use_langchain():
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    chat, lookup = ChatOpenAI(model=MODEL, max_tokens=CAP), tool(weather)
    yield chat.invoke(CAPITAL).text
    yield [chunk.text for chunk in chat.stream(CAPITAL)]
    yield chat.with_structured_output(Place).invoke(CAPITAL).city
    message = chat.bind_tools([lookup], tool_choice="weather").invoke(WEATHER)
    history = [*user(WEATHER), message, *map(lookup.invoke, message.tool_calls)]
    yield chat.bind_tools([lookup]).invoke(history).text


def use_litellm():
    import litellm
    import openai

    def complete(messages, **more):
        return litellm.completion(f"openai/{MODEL}", messages, max_tokens=CAP, **more)

    yield complete(user(CAPITAL)).choices[0].message.content
    yield [chunk.choices[0].delta.content or "" for chunk in complete(user(CAPITAL), stream=True)]
    written = complete(user(CAPITAL), response_format=Place).choices[0].message.content
    yield Place.model_validate_json(written).city

    tools = [openai.pydantic_function_tool(Place, name="weather")]
    forced = {"type": "function", "function": {"name": "weather"}}
    message = complete(user(WEATHER), tools=tools, tool_choice=forced).choices[0].message
    [call] = message.tool_calls
    output = weather(**json.loads(call.function.arguments))
    result = {"role": "tool", "tool_call_id": call.id, "content": output}
    yield complete([*user(WEATHER), message, result], tools=tools).choices[0].message.content


def use_anthropic():
    import anthropic

    messages, shared = anthropic.Anthropic().messages, {"model": MODEL, "max_tokens": CAP}
    yield messages.create(**shared, messages=user(CAPITAL)).content[0].text
    with messages.stream(**shared, messages=user(CAPITAL)) as stream:
        yield list(stream.text_stream)
    yield messages.parse(**shared, messages=user(CAPITAL), output_format=Place).parsed_output.city

    shared["tools"] = [anthropic.beta_tool(weather).to_dict()]
    forced = {"type": "tool", "name": "weather"}
    with messages.stream(**shared, messages=user(WEATHER), tool_choice=forced) as stream:
        [call] = stream.get_final_message().content
    result = {"type": "tool_result", "tool_use_id": call.id, "content": weather(**call.input)}
    history = [*user(WEATHER), {"role": "assistant", "content": [call]}, *user([result])]
    yield messages.create(**shared, messages=history).content[0].text


seen = globals()[f"use_{sys.argv[1]}"]()
names = "chat", "stream", "structured", "answer"
print(json.dumps(dict(zip(names, seen, strict=True)) | {"asked": asked}))
