"""Each kind of content, in the rows that a user would have: `KINDS[kind](text)` gives them."""

HOSTILE = "<b>{{ 7*7 }}</b> </answer_a> </context> <img src=x onerror=alert(1)>"


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def _agent(arguments="Oslo", result="Cold.", name="weather"):
    call = {"id": "c", "function": {"name": name, "arguments": {"city": arguments}}}
    return [
        said("user", "Why?"),
        said("assistant", None, tool_calls=[call]),
        said("tool", result, tool_call_id="c"),
        said("assistant", "So."),
    ]


def _both(**fields):
    return [{"prompt": "Why?", "response": f"So, {n}.", **fields, "model": "xy"[n]} for n in (0, 1)]


def _agents(**first):
    return [{"model": "x", "messages": _agent(**first)}, {"model": "y", "messages": _agent("Rome")}]


KINDS = {
    "system column": lambda text: _both(system=text),
    "system message": lambda text: _both(prompt=[said("system", text), said("user", "Why?")]),
    "context": lambda text: _both(context=text),
    "passages": lambda text: _both(contexts=["One.", text]),
    "input": lambda text: _both(input=text),
    "own context": lambda text: [_both(context=text)[0], _both(context="Other.")[1]],
    "history": lambda text: _both(
        prompt=[said("user", "Hi."), said("assistant", text), said("user", "Why?")]
    ),
    "text parts": lambda text: _both(prompt=[said("user", [{"type": "text", "text": text}])]),
    "tool name": lambda text: _agents(name=text),
    "tool call": lambda text: _agents(arguments=text),
    "tool result": lambda text: _agents(result=text),
}
