from functools import cache

import pytest
from sentence_transformers import SentenceTransformer

from cache.semantic.guards import Guards, RememberingGuards
from cache.semantic.learning import Question, index_vector


@pytest.fixture(scope="session")
def embed_all():
    model = SentenceTransformer("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", device="cpu")

    def embed_all(texts):
        vectors = model.encode(texts, normalize_embeddings=True)
        return [Question(text, index_vector(text, dense)) for text, dense in zip(texts, vectors, strict=True)]

    return embed_all


@pytest.fixture(scope="session")
def question(embed_all):
    return cache(lambda text: embed_all([text])[0])


@pytest.fixture(scope="session")
def guards():
    return RememberingGuards(Guards(), {})
