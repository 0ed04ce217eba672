"""A real `agent_framework.Agent` over a chat client that follows a script."""

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    Message,
    ResponseStream,
)
from agent_framework.observability import ChatTelemetryLayer


class _Script(BaseChatClient):
    def __init__(self, reply, **kwargs):
        super().__init__(**kwargs)
        self.reply, self.calls = reply, []

    def _inner_get_response(self, *, messages, stream, options, **kwargs):
        self.calls.append(list(messages))
        reply = self.reply(list(messages))
        contents = (
            [Content.from_text(word) for word in reply.partition(" ") if word] if isinstance(reply, str) else reply
        )

        async def whole():
            return ChatResponse(messages=[Message("assistant", [reply] if isinstance(reply, str) else reply)])

        async def pieces():
            for content in contents:
                yield ChatResponseUpdate(role="assistant", contents=[content])

        return ResponseStream(pieces(), finalizer=ChatResponse.from_updates) if stream else whole()


class ScriptedClient(FunctionInvocationLayer, ChatTelemetryLayer, _Script):
    """`reply(messages)` gives text, or a list of contents."""


def echo(messages):
    return "heard " + "|".join(message.text for message in messages)


def calling(*names):
    """Calls these tools, and then reports their results."""

    def reply(messages):
        results = [str(c.result) for message in messages for c in message.contents if c.type == "function_result"]
        calls = [Content.from_function_call(f"call-{name}", name, arguments="{}") for name in names]
        return "got " + "|".join(results) if results else calls

    return reply


def scripted_agent(name="bot", reply=echo, **arguments):
    return Agent(client=ScriptedClient(reply=reply), name=name, **arguments)
