"""Finds people's names by their setting or by a common given name."""

import re
from collections.abc import Iterator

_ENGLISH_GIVEN = """
    Aaron Adam Ahmed Alex Ali Alice Amanda Amy Ana Andrew Angela Anna Anthony Ashley Barbara Ben Betty
    Bob Brian Carlos Carol Charles Chris Christopher Claire Daniel Dave David Deborah Diana Donna Elena
    Elizabeth Emily Emma Eric Fatima Gary George Hannah Helen Henry Jack Jacob James Jane Jason Jeff
    Jennifer Jessica Jim Joe John Jonathan Jose Joseph Joshua Juan Julia Karen Kate Kevin Laura Lauren
    Liam Linda Lisa Lucy Luis Maria Mary Matt Matthew Megan Melissa Michael Michelle Mike Minsu Mohammed
    Nancy Nicole Noah Olivia Omar Patricia Patrick Paul Peter Priya Rachel Rahul Raj Rebecca Richard
    Robert Ryan Sam Samantha Sandra Sara Sarah Scott Sophia Sophie Stephanie Stephen Steve Steven Susan
    Thomas Tim Tom Wei William
"""
_KOREAN_GIVEN = """
    철수 영희 길동 민수 민준 서준 도윤 예준 시우 하준 지호 주원 지후 준우 준서 현우 건우 우진 지훈 민재
    동현 성민 준호 준영 정훈 성호 영수 영호 상훈 민호 진우 승현 태현 재현 서연 서윤 지우 서현 하은 하윤
    민서 지유 윤서 지민 채원 수빈 지은 지영 지혜 민지 수진 은지 유진 미영 은영 현정 은정 미경 영숙 정희
    수연 혜진 예은 예진 소연 수현 지현 민정
"""
_SURNAMES = "김이박최정강조윤장임한오서신권황안송류전홍고문양손배백허유남심노곽"
_KOREAN_TITLES = "고객|회원|환자|대리|과장|차장|부장|팀장|사원|주임"
# Ordinary words that start like a surname and stand before a title or a copula.
_NOT_NAMES = """
    선생 고객 사장 조상 임금 이모 고모 장모 장인 조카 신부 원장 이사 박사 강사 주인 손님 한국 신입 신규
    기존 전체 오늘 이번 정규 임시 장기 고령 유료 안녕 이용 배달 배송 서비 전문 정기 임산 고혈 백혈 신용
    조교 이런 이거 이것 이제
"""

_GIVEN = frozenset(_ENGLISH_GIVEN.split())
_NOT_NAME_STARTS = frozenset(_NOT_NAMES.split())
_CAPITALISED_PAIR = re.compile(r"([A-Z][a-z]{1,15})(?= [A-Z][a-z]|['’]s)")
_KOREAN_FULL_NAME = re.compile(rf"[{_SURNAMES}](?<![가-힣].)(?:{'|'.join(_KOREAN_GIVEN.split())})")

_ENGLISH_SETTING = re.compile(
    r"""[A-Z](?:
        (?<=[Nn]ame[ ]is[ ].) | (?<=[Nn]ame:[ ].) | (?<=\bM[rs]\.[ ].) | (?<=\bM[rs][ ].) | (?<=\bMrs\.[ ].)
      | (?<=\bMrs[ ].) | (?<=\bDr\.[ ].) | (?<=\bDear[ ].)
      | (?: (?<=[Cc]ustomer[ ].) | (?<=[Pp]atient[ ].) | (?<=[Ee]mployee[ ].) | (?<=[Cc]lient[ ].)
          | (?<=(?:laint|ssage|email|quest)[ ]from[ ].) | (?<=(?:email|reply)[ ]to[ ].)
          | (?<=\bI[ ]am[ ].) | (?<=\bI['’]m[ ].) | (?<=[Tt]his[ ]is[ ].) )[a-z]{1,15}[ ][A-Z]
    )[a-z]""",
    re.VERBOSE,
)
_KOREAN_SETTING = re.compile(
    rf"([{_SURNAMES}](?<![가-힣].)[가-힣]{{2}})(?<![의는은한인을를날])"
    rf"(?: ?(?:님|씨)(?![앗름])| (?:{_KOREAN_TITLES})(?:님|에게|한테|께)|이?라고 합니다)"
)
_KOREAN_GREETING = re.compile(
    rf"(?:안녕하세요|안녕하십니까|저는)[ ,.!]{{1,3}}([{_SURNAMES}][가-힣]{{2}}) ?입니다"
)
_WHOLE_NAME = re.compile(r"[A-Z][\w'’-]{0,30}(?: [A-Z][\w'’-]{0,30}){0,3}")


def addresses_someone(text: str) -> bool:
    """A name in a private setting: "Mrs. Patel", "customer Ana Silva", 김민수 님."""
    if _ENGLISH_SETTING.search(text):
        return True
    return not text.isascii() and any(
        name[:2] not in _NOT_NAME_STARTS
        for name in _KOREAN_SETTING.findall(text) + _KOREAN_GREETING.findall(text)
    )


def mentions_common_name(text: str) -> bool:
    """A name that is as likely a neighbour's as a celebrity's, so the question has to decide."""
    if not _GIVEN.isdisjoint(_CAPITALISED_PAIR.findall(text)):
        return True
    return not text.isascii() and _KOREAN_FULL_NAME.search(text) is not None


def names_in(text: str) -> Iterator[str]:
    """Every name that either test above would notice."""
    starts = [found.start() for found in _ENGLISH_SETTING.finditer(text)]
    starts += [pair.start() for pair in _CAPITALISED_PAIR.finditer(text) if pair[1] in _GIVEN]
    yield from (name[0] for start in starts if (name := _WHOLE_NAME.match(text, start)))
    if not text.isascii():
        addressed = _KOREAN_SETTING.findall(text) + _KOREAN_GREETING.findall(text)
        yield from (name for name in addressed if name[:2] not in _NOT_NAME_STARTS)
        yield from (name[0] for name in _KOREAN_FULL_NAME.finditer(text))
