"""The spelling of a question with case, spacing, Unicode form and final punctuation taken out.

A fold is a key that proposes a match, and `is_respelling` confirms it. Stored ids hold digests of folds,
so what `fold` returns must never change. Spaces are collapsed but never removed:
in Korean their place decides between 아버지가 방에 and 아버지 가방에.
Every pattern here runs in linear time, as the gateway folds whatever a caller sends.
"""

import re
import unicodedata
from collections.abc import Iterator
from enum import IntEnum

# No embedder's window holds more, and the gateway can tell without asking.
MAX_COMPARED_CHARS = 2000

QUOTED = re.compile(
    r"""(```.*?(?:```|\Z) | `[^`]+` | (?<![0-9])"[^"]*(?:"|\Z)
    | “[^“”]*” | „[^„“]*“ | «[^«»]*» | 「[^「」]*」 | 『[^『』]*』 | ‘[^‘’]*’
    | (?<!\w)'(?:[^']|(?<=\w)'(?=[a-z]))*+'(?![A-Za-z]))""",
    re.VERBOSE | re.DOTALL,
)
CODE = re.compile(r"[{}=\\|]|[A-Za-z0-9_](?:\((?!s\))|\[)|->|\S\r?\n+[ \t]+\S|^[ \t]+[^\s].*\n.", re.ASCII)

# Tasks about the very characters of their operand, which follows in English and precedes in Korean.
OPERAND_FOLLOWS = re.compile(
    r"\b(?:ascii|unicode|base64|md5|sha-?\d+|hash|reverse|(?:upper|lower)[ -]?case|capitali[sz]e|"
    r"(?:en|de)code|regex|proofread|punctuat(?:e|ion)|grammar|echo|repeat|"
    r"(?:many|number\sof|count(?:\sthe)?|first|last|unique|special|\d+)\s++characters)\b",
    re.IGNORECASE,
)
OPERAND_PRECEDES = re.compile(
    r"대문자|소문자|아스키|유니코드|띄어쓰기|맞춤법|뒤집어|거꾸로|글자 ?수|몇 ?글자"
)

# Words that mean something else in lower case: units, and initials or variables that spell a common word.
# Other words in capitals fold, since people type AI, HTML and NASA either way.
_UNITS = re.compile(r"[KMGTP](?:[Bb](?:ps)?|Wh?|V|J|g|m)")
_CAPITALS = re.compile(r"US|IT|WHO|CO|AIDS|SAT|ACT|ACID|SOLID|PATH|HOME|USER|SHELL|TERM|GET|POST|PUT|HEAD")
# Spelt with an inner capital, yet no identifiers.
_BRANDS = re.compile(
    r"i(?:phone|pad|mac|os)|mac(?:os|book)|airpods|youtube|git(?:hub|lab)|(?:java|type)script|paypal|whatsapp|"
    r"linkedin|tiktok|chatgpt|openai|powerpoint|(?:my|postgre)sql|mongodb|mastercard|wifi|ebay|phd"
)
_CODE_LIKE = re.compile(r"[_/@$%#~^<>*]|[A-Za-z][.:]+[A-Za-z]|[A-Za-z]-?[0-9]|[0-9][A-Za-z]|^[-.]+[A-Za-z]")
_CASED_RUN = re.compile(r"[^\W\d_\u3040-\u9fff\uac00-\ud7a3]+")
_COMMA_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d]) ?, ?(?=[^\W\d])")
_FACTORIAL_BASE = re.compile(r"(?:[0-9)]|(?<!\w)[A-Za-z])\Z")
# A final mark that stands alone may be an argument ("git add .") or the subject ("the meaning of !").
_TAKES_A_MARK = re.compile(
    r"\b(?:git|cd|ls|cp|mv|rm|du|tar|find|grep|chmod|chown|rsync|scp|docker|pip|npm|npx|code|source|"
    r"build|install|run|bash|shell|command|symbol|operator|sign|mark)\b"
    r"|\b(?:of|is|does|a|the|and|or|vs|with|for|about|to|by|in|use|type|explain) \Z| -|[_/]",
    re.IGNORECASE,
)
_FINAL_MARKS = ".?!。…"
_PLAIN_FORMS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {ord("’"): ord("'")}
# Unicode normalisation is quadratic in a run of combining marks, and no word is this long.
_MAX_WORD_CHARS = 200
_SHORT_RUN = re.compile(rf"\S{{1,{_MAX_WORD_CHARS}}}")

# What follows a colon may be text to work on: "Translate to Spanish: Save changes?".
COLON = re.compile(r":(?:\s|(?![\0-\x7f]))")
_WORD_OR_BREAK = re.compile(rf"{_CASED_RUN.pattern}(?:'[A-Za-z]+)?|[.?!。](?!\w)|\n|\w")
# A sentence begins after "Hi,".
_OPENING_WORD = re.compile(r"\A(\w+),")
_MIN_TITLE_WORDS = 3


class Case(IntEnum):
    """How much the case of a word says. Two spellings of it differ if theirs add up to `DECISIVE`."""

    SILENT = 0
    CHOSEN = 1
    DECISIVE = 2


def fold(text: str) -> str:
    """Return a string that is equal for two spellings of one question."""
    if is_code(text):
        return text.rstrip()
    text = text.strip()
    start, end = _operand_span(text)
    # Quotes and the operand fall at the odd places.
    parts = [*QUOTED.split(text[:start]), text[start:end], *QUOTED.split(text[end:])]
    shouted = _is_shouted(" ".join(parts[::2]))
    folded = "".join(part if place % 2 else _fold_prose(part, shouted) for place, part in enumerate(parts))
    return _without_final_marks(folded)


def is_respelling(a: str, b: str) -> bool:
    """Whether the folds are equal, and nothing that folding dropped could matter."""
    if a == b:
        return True
    if fold(a) != fold(b):
        return False
    a, b = _plain_text(a.strip()), _plain_text(b.strip())
    if differ_in_mood(a, b) or COLON.split(a, maxsplit=1)[1:] != COLON.split(b, maxsplit=1)[1:]:
        return False
    return all(
        word_a == word_b or case_a + case_b < Case.DECISIVE
        for (word_a, case_a), (word_b, case_b) in zip(cased_words(a), cased_words(b), strict=False)
    )


def differ_in_mood(a: str, b: str) -> bool:
    """Whether one text is marked as a question and the other as a statement: 먹었어? and 먹었어."""
    marks = [text[len(text.rstrip(_FINAL_MARKS)) :] for text in (a, b)]
    return all(marks) and ("?" in marks[0]) != ("?" in marks[1])


def cased_words(text: str) -> Iterator[tuple[str, Case]]:
    """Each word that has a case, with how much that says."""
    tokens = _WORD_OR_BREAK.findall(_OPENING_WORD.sub(r"\1. ", text))
    words = [token for token in tokens if token.lower() != token.upper() and token.split("'")[0] != "I"]
    # Latin words within Korean show no habit of typing, so the text must open with a cased letter.
    first = next(filter(str.isalpha, text), "")
    is_lower = first.lower() != first.upper() and all(map(str.islower, words))
    is_capitalised = first.isupper() and (
        (len(words) > 1 and all(map(str.isupper, words)))
        or (len(words) >= _MIN_TITLE_WORDS and all(word[0].isupper() for word in words))
    )
    for before, word in zip([".", *tokens], tokens, strict=False):
        if word.lower() == word.upper():
            continue
        is_forced = is_capitalised or not before[0].isalnum()
        # N, MM and the Nm of "5 Nm" are symbols, however the rest is typed. A and I are words too.
        is_letter = word.isupper() and len(set(word)) == 1 and word != "I" and not (word == "A" and is_forced)
        is_unit = before.isdigit() and len(word) == 2 and word.istitle() and not is_forced
        if is_letter or is_unit:
            yield word, Case.DECISIVE
        else:
            yield word, Case.SILENT if is_lower or is_forced else Case.CHOSEN


def is_code(text: str) -> bool:
    """Whether the text holds source code outside any quotes, so that its case and layout count."""
    return CODE.search(QUOTED.sub('""', text)) is not None


def plain_form(text: str) -> str:
    """Compose, and narrow full-width forms. NFKC would go too far: it reads x² as x2."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).translate(_PLAIN_FORMS)


def case_matters(word: str) -> bool:
    """Whether a run of letters would be another word in lower case, as getUser and MW would."""
    if _UNITS.fullmatch(word) or _CAPITALS.fullmatch(word):
        return True
    lower = word.lower()
    is_plural_of_initials = len(word) > 3 and word[:-1].isupper() and word[-1] == "s"
    return not (word[1:] == lower[1:] or word.isupper() or _BRANDS.fullmatch(lower) or is_plural_of_initials)


def _operand_span(text: str) -> tuple[int, int]:
    unquoted = QUOTED.sub(lambda quote: '"' * len(quote[0]), text)
    if cue := OPERAND_PRECEDES.search(unquoted):
        return (0, len(text)) if ":" in unquoted else (0, cue.start())
    if cue := OPERAND_FOLLOWS.search(unquoted):
        return cue.end(), len(text)
    return 0, 0


def _is_shouted(prose: str) -> bool:
    """Where every letter is a capital, none sets its word apart."""
    words = prose.split(maxsplit=1)
    return len(words) > 1 and prose.isupper() and all(map(str.isupper, filter(str.isalpha, prose)))


def _fold_prose(text: str, shouted: bool) -> str:
    words = [_fold_word(word, shouted) for word in re.split(r"\s+", text)]
    return _COMMA_BETWEEN_WORDS.sub(", ", " ".join(words))


def _plain_text(text: str) -> str:
    return text if text.isascii() else _SHORT_RUN.sub(lambda run: plain_form(run[0]), text)


def _fold_word(word: str, shouted: bool) -> str:
    if len(word) > _MAX_WORD_CHARS:
        return word
    word = plain_form(word)
    if _CODE_LIKE.search(word):
        return word
    is_kept = _UNITS.fullmatch if shouted else case_matters
    return _CASED_RUN.sub(lambda run: run[0] if is_kept(run[0]) else run[0].lower(), word)


def _without_final_marks(text: str) -> str:
    body = text.rstrip(_FINAL_MARKS)
    marks = text[len(body) :]
    if not body.strip() or (":" in body and (OPERAND_FOLLOWS.search(body) or OPERAND_PRECEDES.search(body))):
        return text
    if body.endswith(" "):
        is_notation = (
            marks.startswith(("..", "…")) or _FACTORIAL_BASE.search(body[-3:-1]) or _TAKES_A_MARK.search(body)
        )
        return body.rstrip() if marks == "?" or "가" <= body[-2] <= "힣" or not is_notation else text
    if marks.startswith(("!", "..", "…")) and _FACTORIAL_BASE.search(body[-2:]):
        return body + marks.rstrip("?")
    return body
