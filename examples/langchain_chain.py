"""With LangChain (`pip install langchain-openai`): a miss, then a hit. LangChain's own cache stays off."""

import os

from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

model = ChatOpenAI(
    base_url=os.environ.get("WARMFRONT_URL", "http://127.0.0.1:8000") + "/v1",
    api_key=SecretStr(os.environ.get("WARMFRONT_API_KEY", "none")),
    model=os.environ.get("WARMFRONT_MODEL", "chat"),
    max_completion_tokens=64,
    extra_body={"cache": {"namespace": "examples/langchain"}},
    include_response_headers=True,
)
prompt = ChatPromptTemplate([("system", "Answer in one sentence."), ("user", "{question}")])
chain = prompt | model

for _ in range(2):
    answer = chain.invoke({"question": "What is the capital of France?"})
    print(answer.text)
    print(answer.response_metadata["headers"]["cache-status"])
