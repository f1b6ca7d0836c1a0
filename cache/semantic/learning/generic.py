"""Replies that would fit any question. That two questions got one says nothing about the questions."""

import re

_MAX_LENGTH = 240
_BARE = re.compile(
    r"\W*(yes|no|ok|okay|sure|true|false|none|n/a|네|예|응|아니요|아니오|아뇨|맞습니다)?\W*", re.I
)
_DECLINING = re.compile(
    r"\b(can[’']?t|cannot|can not|unable to|not able to|won[’']t be able to) (\w+ )?"
    r"(help|assist|answer|provide|comply|do that)"
    r"|\bI (do not|don[’']?t|did not|didn[’']?t) (know|understand|have (\w+ ){0,2}(information|access))"
    r"|\bI(’m|'m| am) not sure|\b(could|can) you (please )?(clarify|rephrase|be more specific)"
    r"|(도와|도움을|답변|답을|안내|알려)[을를]? ?(해 ?)?(드릴|할) 수 ?(가 )?없"
    r"|(답변|도와|안내)\w* ?(드리기 )?어렵"
    r"|모르겠|이해하지 못|다시 (한번 )?(말씀|질문)",
    re.I,
)


def sounds_generic(answer: str) -> bool:
    """A bare yes or no, or a short refusal, in English or Korean."""
    return len(answer) <= _MAX_LENGTH and bool(_BARE.fullmatch(answer) or _DECLINING.search(answer))
