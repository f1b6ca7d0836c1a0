#!/bin/sh
# One question three times: a miss, a hit, and a fresh answer on demand.
set -eu

ask() {
    curl --silent --show-error --include --write-out '\n' \
        "${WARMFRONT_URL:-http://127.0.0.1:8000}/v1/chat/completions" \
        -H "Authorization: Bearer ${WARMFRONT_API_KEY:-none}" \
        -H 'Content-Type: application/json' \
        -d '{"model": "'"${WARMFRONT_MODEL:-chat}"'", "max_tokens": 64,
             "messages": [{"role": "user", "content": "What is the capital of France?"}],
             "cache": {"namespace": "examples/curl"}}' \
        "$@" | grep -i -e '^cache-status:' -e '^{'
}

ask
ask
ask -H 'Cache-Control: no-cache'
