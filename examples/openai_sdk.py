"""With the OpenAI SDK: a miss, then the same answer from the cache as a stream."""

import os
from typing import Any

from openai import OpenAI

client = OpenAI(
    base_url=os.environ.get("WARMFRONT_URL", "http://127.0.0.1:8000") + "/v1",
    api_key=os.environ.get("WARMFRONT_API_KEY", "none"),
)
request: dict[str, Any] = {
    "model": os.environ.get("WARMFRONT_MODEL", "chat"),
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "max_tokens": 64,
    "extra_body": {"cache": {"namespace": "examples/openai", "tags": ["geography"], "ttl": 600}},
}

reply = client.chat.completions.with_raw_response.create(**request)
print(reply.parse().choices[0].message.content)
print(reply.headers["cache-status"])

with client.chat.completions.create(**request, stream=True) as stream:
    print("".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices))
    print(stream.response.headers["cache-status"])
