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
    r"|\b(I|we)(\b[\w’' ]{0,12})(n[’']?t|not|unable to|not able to) (find|locate)"
    r"|\bno (\w+ )?(information|results?|answer) (\w+ )?(found|available|on that|about that)"
    r"|\b(documents?|context|sources?) (\w+ )?(do|does)( not|n[’']?t) (contain|mention|include|provide|say|cover)"
    r"|\bnot (\w+ )?in the (provided|given|available) "
    r"|(정보|내용|답변?|결과|자료|문서)[을를이가은는]? ?(찾을 수 ?가? ?없|찾지 못|없습니다|없어요)"
    r"|모르겠|이해하지 못|다시 (한번 )?(말씀|질문)",
    re.I,
)
# These also close real answers, so they count only where the reply holds nothing else.
_SENDING_AWAY = re.compile(
    r"^((sorry|(for|if) [^,]*),? )?(please |kindly |you (can|may|should) |feel free to )?"
    r"(contact|reach out|get in touch|(call|email|ask|speak \w+|talk to) (us|our|customer|support)|check back)"
    r"|try (\w+ )?(again|later)|something went wrong|error (has )?occurred"
    r"|(고객 ?(센터|지원)|상담원|상담사|담당자|관리자|지원 ?팀).{0,20}(문의|연락)|다시 시도|오류가 발생",
    re.I,
)
_COURTESY = re.compile(
    r"(I[’']m |I am |we[’']re |we are )?(sorry|apologi[sz]e|thank)|(I|we) apologi|죄송|감사|불편을", re.I
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")


def sounds_generic(answer: str) -> bool:
    """A bare yes or no, or a short reply that declines, finds nothing or sends away, in English or Korean."""
    if len(answer) > _MAX_LENGTH:
        return False
    return bool(_BARE.fullmatch(answer) or _DECLINING.search(answer)) or _only_sends_away(answer)


def _only_sends_away(answer: str) -> bool:
    sentences = _SENTENCE_END.split(answer.strip())
    others = [sentence for sentence in sentences if not _SENDING_AWAY.search(sentence)]
    return len(others) < len(sentences) and all(map(_COURTESY.match, others))
