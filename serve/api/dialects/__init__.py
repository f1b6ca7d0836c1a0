"""The generation APIs that we speak: how each one's requests are read and its answers stored and replayed."""

from serve.api.dialects.base import Dialect, Summary, View
from serve.api.dialects.chat import Chat
from serve.api.dialects.completions import Completions
from serve.api.dialects.fields import Json
from serve.api.dialects.messages import Messages
from serve.api.dialects.responses import Responses
from serve.api.dialects.stored import STORED_VERSION

CHAT: Dialect = Chat()
COMPLETIONS: Dialect = Completions()
RESPONSES: Dialect = Responses()
MESSAGES: Dialect = Messages()
DIALECTS = {dialect.path: dialect for dialect in (CHAT, COMPLETIONS, RESPONSES, MESSAGES)}

__all__ = [
    "CHAT",
    "COMPLETIONS",
    "DIALECTS",
    "MESSAGES",
    "RESPONSES",
    "STORED_VERSION",
    "Dialect",
    "Json",
    "Summary",
    "View",
]
