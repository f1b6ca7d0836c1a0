"""Give one key to every way of writing a number: 1,000, 1000, "a thousand" and 천."""

import re
from collections.abc import Sequence
from decimal import Context, Decimal, localcontext

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"


def _counting(words: str, start: int, step: int = 1) -> dict[str, int]:
    return {
        word: start + place * step for place, group in enumerate(words.split()) for word in group.split("/")
    }


ENGLISH = (
    _counting(_SMALL, 0)
    | _counting(_TENS, 20, 10)
    | {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
)
ENGLISH_ORDINALS = _counting(_ORDINALS, 1)
KOREAN = (
    _counting("영 일/하나/한/첫 이/둘/두 삼/셋/세/석 사/넷/네/넉 오/다섯 육/여섯 칠/일곱 팔/여덟 구/아홉", 0)
    | _counting("열 스물/스무 서른 마흔 쉰 예순 일흔 여든 아흔", 10, 10)
    | {"십": 10, "백": 100, "천": 10**3, "만": 10**4, "억": 10**8, "조": 10**12}
)
KOREAN_DAY_COUNTS = _counting("하루 이틀 사흘 나흘 닷새 엿새 이레 여드레 아흐레 열흘", 1) | {"보름": 15}

_VALUES = ENGLISH | KOREAN
_MULTIPLIERS = frozenset(word for word, value in _VALUES.items() if value >= 100) | {"십"}
_KOREAN_WORD = re.compile("|".join(sorted(KOREAN, key=len, reverse=True)))
# A leading zero marks a code, and trailing ones a version: 007 is not 7, nor 3.10 3.1.
_QUANTITY = re.compile(r"-?(?:0|[1-9][0-9]{0,29})(?:\.[0-9]{0,29}[1-9])?")
_MAX_NUMBER_WORDS = 24
_EXACT = Context(prec=400)


def split_korean(word: str) -> list[str]:
    """The number words that make up `word`, or nothing if it holds anything else."""
    parts = _KOREAN_WORD.findall(word)
    return parts if "".join(parts) == word else []


def continues(words: Sequence[str], word: str) -> bool:
    """Whether `word` belongs to the number that `words` begin ("twenty one", but not "one two")."""
    before = words[-1]
    if len(words) >= _MAX_NUMBER_WORDS:
        return False
    if word in _MULTIPLIERS or before in _MULTIPLIERS:
        return True
    return _VALUES.get(before, 0) in range(10, 100, 10) and _VALUES.get(word, 0) in range(1, 10)


def number_key(words: Sequence[str]) -> str:
    """The key of one number, given as numerals and number words."""
    numerals = [word.replace(",", "").removesuffix(".00") for word in words]
    if not all(word in _VALUES or _QUANTITY.fullmatch(word) for word in numerals):
        return " ".join(numerals)
    with localcontext(_EXACT):
        addends: list[Decimal] = []
        for word in numerals:
            value = Decimal(_VALUES.get(word, word))
            if word in _MULTIPLIERS:
                # It multiplies all that is smaller before it: "two hundred five thousand".
                smaller = []
                while addends and addends[-1] < value:
                    smaller.append(addends.pop())
                value *= sum(smaller) if smaller else 1
            addends.append(value)
        return f"{sum(addends, Decimal(0)).normalize():f}"
