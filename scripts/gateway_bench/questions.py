"""Synthetic traffic: questions with many wordings, questions never asked before, and filler."""

import itertools
import random
from collections import deque
from typing import Any

ACTIONS = (
    "clean", "paint", "repair", "measure", "sell", "store", "recycle", "insure", "rent", "photograph",
    "transport", "design", "disinfect", "decorate", "inspect", "assemble", "polish", "donate", "wrap", "dry",
)  # fmt: skip
THINGS = (
    "a wooden garden bench", "a leather office chair", "a steel mountain bicycle", "a glass coffee table",
    "a marble kitchen counter", "an acoustic bass guitar", "a canvas camping tent", "a brass desk lamp",
    "a ceramic flower pot", "a plastic fishing kayak", "an antique wall clock", "a bamboo window blind",
    "an iron park gate", "a copper tea kettle", "a silk wedding dress", "an electric lawn mower",
    "a stone pizza oven", "a woollen floor rug", "an aluminium step ladder", "a portable sewing machine",
    "a bronze horse statue", "a tropical fish tank", "a folding baby stroller", "a brick fireplace",
    "a large bathroom mirror",
)  # fmt: skip
TOPICS = [f"{action} {thing}" for action, thing in itertools.product(ACTIONS, THINGS)]
STORED_FORM = "How do I {}?"
# Each differs from the stored form in its words, so that folding cannot match it without the embedder.
OTHER_FORMS = (
    "How can I {}?",
    "How to {}?",
    "How would I {}?",
    "How could I {}?",
    "How do I {}, please?",
    "How can I {}, please?",
    "How to {}, please?",
    "Please, how do I {}?",
    "Please, how can I {}?",
    "So how do I {}?",
    "So how can I {}?",
    "Hi, how do I {}?",
)
_WORDS = sorted({word for topic in TOPICS for word in topic.split()})
_serials = itertools.count(1000)


def paraphrases() -> deque[str]:
    """Every other wording of every topic, shuffled."""
    texts = [form.format(topic) for form, topic in itertools.product(OTHER_FORMS, TOPICS)]
    random.Random(0).shuffle(texts)
    return deque(texts)


def new_question() -> str:
    """Its number keeps it from matching any other."""
    return f"Which shelf holds {random.choice(THINGS)} in warehouse {next(_serials)}?"


def filler(num_bytes: int, seed: str = "") -> str:
    words = random.Random(seed).choices(_WORDS, k=num_bytes // 2)
    return " ".join(words)[:num_bytes]


def answers(num_bytes: int) -> dict[str, str]:
    """For the engine's script: one answer to each topic, whatever the wording."""
    return {topic: filler(num_bytes, topic) for topic in TOPICS}


def chat(question: str, *, system: str = "You are a helpful assistant.", **fields: Any) -> dict[str, Any]:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return {"model": "chat", "messages": messages, **fields}
