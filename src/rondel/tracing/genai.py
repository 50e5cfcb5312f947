"""The strings of OpenTelemetry's GenAI conventions, which are still changing. No other module spells one."""

from collections.abc import Sequence
from typing import Any

from rondel.common import jsontext
from rondel.core.costs.money import Tokens

INVOKE_AGENT = "invoke_agent"
CHAT = "chat"
EXECUTE_TOOL = "execute_tool"
RETRIEVAL = "retrieval"

OPERATION = "gen_ai.operation.name"
AGENT = "gen_ai.agent.name"
CONVERSATION = "gen_ai.conversation.id"
PROVIDER = "gen_ai.provider.name"
MODEL = "gen_ai.request.model"
MAX_TOKENS = "gen_ai.request.max_tokens"
FINISH_REASONS = "gen_ai.response.finish_reasons"
TOOL = "gen_ai.tool.name"
TOOL_CALL = "gen_ai.tool.call.id"
DATA_SOURCE = "gen_ai.data_source.id"
ERROR = "error.type"
USER = "user.id"

# These hold content.
INPUT = "gen_ai.input.messages"
OUTPUT = "gen_ai.output.messages"
ARGUMENTS = "gen_ai.tool.call.arguments"
RESULT = "gen_ai.tool.call.result"
QUERY = "gen_ai.retrieval.query.text"
DOCUMENTS = "gen_ai.retrieval.documents"

_PROVIDERS = {"openai-chat": "openai", "gemini": "gcp.gemini"}
_PROVIDERS |= {"azure": "azure.ai.openai", "bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai"}
_FINISH_REASONS = {"cut_off": "length", "refused": "content_filter"}

Part = dict[str, Any]


def model(name: str) -> dict[str, str]:
    provider, _, id = name.partition(":")
    return {PROVIDER: _PROVIDERS.get(provider, provider), MODEL: id or name}


def usage(tokens: Tokens) -> dict[str, int | None]:
    return {
        "gen_ai.usage.input_tokens": tokens.input,
        "gen_ai.usage.output_tokens": tokens.output,
        "gen_ai.usage.cache_read.input_tokens": tokens.cache_read or None,
        "gen_ai.usage.cache_write.input_tokens": tokens.cache_write or None,
    }


def finish_reason(stop: str = "end", calls: int = 0) -> str:
    return _FINISH_REASONS.get(stop, "tool_call" if calls else "stop")


def text(content: str) -> Part:
    return {"type": "text", "content": content}


def tool_call(id: str, name: str, arguments: Any) -> Part:
    return {"type": "tool_call", "id": id, "name": name, "arguments": arguments}


def tool_result(id: str, response: str) -> Part:
    return {"type": "tool_call_response", "id": id, "response": response}


def said(role: str, parts: Sequence[Part]) -> str:
    return jsontext.dumps([{"role": role, "parts": parts}])


def answered(parts: Sequence[Part], reason: str) -> str:
    return jsontext.dumps([{"role": "assistant", "parts": parts, "finish_reason": reason}])
