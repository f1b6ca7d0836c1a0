"""With the Anthropic SDK: a miss, then the same answer from the cache as a stream."""

import os
from typing import Any

from anthropic import Anthropic

client = Anthropic(
    base_url=os.environ.get("WARMFRONT_URL", "http://127.0.0.1:8000"),  # The SDK adds /v1.
    api_key=os.environ.get("WARMFRONT_API_KEY", "none"),
)
request: dict[str, Any] = {
    "model": os.environ.get("WARMFRONT_MODEL", "chat"),
    "system": "Answer in one sentence.",
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "max_tokens": 64,
    "extra_body": {"cache": {"namespace": "examples/anthropic"}},
}

reply = client.messages.with_raw_response.create(**request)
print("".join(block.text for block in reply.parse().content if block.type == "text"))
print(reply.headers["cache-status"])

with client.messages.stream(**request) as stream:
    print(stream.get_final_text())
    print(stream.response.headers["cache-status"])
