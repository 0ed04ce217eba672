"""A real `agent_framework.Agent` over a chat client that follows a script."""

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    Message,
    ResponseStream,
)
from agent_framework.observability import ChatTelemetryLayer

TOKENS = {"input_token_count": 10, "output_token_count": 3}
"""What a model that has a name reports for each reply."""


class _Script(BaseChatClient):
    def __init__(self, reply, model=None, **kwargs):
        super().__init__(**kwargs)
        self.reply, self.calls, self.model = reply, [], model

    def _inner_get_response(self, *, messages, stream, options, **kwargs):
        self.calls.append(list(messages))
        reply = self.reply(list(messages))
        contents = (
            [Content.from_text(word) for word in reply.partition(" ") if word] if isinstance(reply, str) else reply
        )

        async def whole():
            said = Message("assistant", [reply] if isinstance(reply, str) else reply)
            return ChatResponse(messages=[said], usage_details=self.model and dict(TOKENS))

        async def pieces():
            for content in contents:
                yield ChatResponseUpdate(role="assistant", contents=[content])
            if self.model:
                yield ChatResponseUpdate(role="assistant", contents=[Content.from_usage(dict(TOKENS))])

        return ResponseStream(pieces(), finalizer=ChatResponse.from_updates) if stream else whole()


class ScriptedClient(FunctionInvocationLayer, ChatMiddlewareLayer, ChatTelemetryLayer, _Script):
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


def scripted_agent(name="bot", reply=echo, model=None, **arguments):
    return Agent(client=ScriptedClient(reply=reply, model=model), name=name, **arguments)
