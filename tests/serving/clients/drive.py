"""Drives a server with one real client, on that client's defaults: structured output, and a tool's round trip.

    python drive.py CLIENT MODEL

It runs in an environment of its own, with the server's address in OPENAI_BASE_URL.
"""

import json
import sys

import pydantic

CLIENT, MODEL = sys.argv[1:]
TEXT = "Ada Park is 36 years old."
QUESTION = "What is the weather in Paris?"
asked_about = []


class Person(pydantic.BaseModel):
    name: str
    age: int


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    asked_about.append(city)
    return "It is 17 degrees and foggy."


def with_instructor():
    import instructor

    class Weather(pydantic.BaseModel):
        """Get the current weather in a city."""

        city: str

    client = instructor.from_provider(f"openai/{MODEL}")
    person = client.create(response_model=Person, messages=[{"role": "user", "content": TEXT}])
    messages = [{"role": "user", "content": QUESTION}]
    call, completion = client.create_with_completion(response_model=Weather, messages=messages)
    called = completion.choices[0].message
    result = {"role": "tool", "tool_call_id": called.tool_calls[0].id, "content": get_weather(call.city)}
    answer = client.create(response_model=None, messages=[*messages, called.model_dump(), result])
    return person, answer.choices[0].message.content


def with_pydantic_ai():
    from pydantic_ai import Agent

    person = Agent(f"openai:{MODEL}", output_type=Person).run_sync(TEXT).output
    return person, Agent(f"openai:{MODEL}", tools=[get_weather]).run_sync(QUESTION).output


def with_langchain():
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model=MODEL)
    person = model.with_structured_output(Person).invoke(TEXT)
    state = create_agent(model, [get_weather]).invoke({"messages": [{"role": "user", "content": QUESTION}]})
    return person, state["messages"][-1].content


def with_litellm():
    import litellm

    def reply(messages, **fields):
        return litellm.completion(model=f"openai/{MODEL}", messages=messages, **fields).choices[0].message

    person = Person.model_validate_json(reply([{"role": "user", "content": TEXT}], response_format=Person).content)
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    function = {"name": "get_weather", "description": get_weather.__doc__, "parameters": parameters}
    tools = [{"type": "function", "function": function}]
    messages = [{"role": "user", "content": QUESTION}]
    messages.append(reply(messages, tools=tools))
    for call in messages[-1].tool_calls:
        result = get_weather(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "name": call.function.name, "content": result})
    return person, reply(messages, tools=tools).content


person, answer = globals()[f"with_{CLIENT}"]()
print(json.dumps({"person": person.model_dump(), "asked_about": asked_about, "answer": answer}))
