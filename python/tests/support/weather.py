"""A question that needs a tool, and a real model that calls one."""

CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "<é>"}}, "required": ["city"]}
GRANITE = "ibm-granite/granite-4.0-350m"


WEATHER = {"type": "function", "function": {"name": "weather", "description": "Today's weather.", "parameters": CITY}}


QUESTION = {"role": "user", "content": "What is the weather in Oslo?"}
