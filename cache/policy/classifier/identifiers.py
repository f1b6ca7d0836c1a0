"""Finds e-mail addresses and the numbers that identify a person or a record of theirs."""

import re
from collections.abc import Iterator

# No pattern here can backtrack further than a fixed number of characters.
_EMAIL = re.compile(r"@(?<=[\w+-]@)[A-Za-z0-9-]{1,63}\.[A-Za-z0-9.-]{0,63}[A-Za-z]{2}")
_MAILBOX = re.compile(r"[\w.+-]*")  # read backwards from the @
_MAX_MAILBOX_CHARS = 64
_GIT_REMOTE = "git@"
_DIGITS = re.compile(r"[0-9][0-9]{2}")

_NUMBER = re.compile(
    r"""(?=[0-9+(A-Z])(?<![A-Za-z0-9.-])(?:
        \+[1-9]\d{0,2}[ .-]?\(?\d{1,4}\)?(?:[ .-]?\d){6,10}     # international phone
      | 01[016789][ .-]?\d{3,4}[ .-]?\d{4}                      # Korean mobile
      | 0\d{1,4}[ )-]\d{3,4}[ -]\d{4} | 07\d{3}[ ]?\d{6}        # landline, British mobile
      | (?:\(\d{3}\)[ ]?|\d{3}[.-])\d{3}[.-]\d{4}               # North American phone
      | \d\d[01]\d[0-3]\d-[1-8][\d*]{6}                         # resident registration number
      | \d{3}-\d\d-\d{4} | \d{3,6}-\d{2,6}-\d{5,7}              # social security, bank account
      | \d{4}(?:[ -][\d*]{4}){2}[ -]\d{4} | 3[47]\d{13} | [45]\d{15}    # card
      | [A-Z]{2}\d\d(?:[ ]?[A-Z0-9]{4})(?:[ ]?\d{4}){2,6}(?:[ ]?\d{1,3})?   # IBAN
      | (?:ORD|INV)-?\d[\d-]{3,20} | 1Z[A-Z0-9]{16}             # order, invoice, UPS parcel
    )(?![A-Za-z0-9]|-[A-Za-z0-9])""",
    re.VERBOSE | re.ASCII,
)

_LABELS = """
    order invoice account acct card ticket booking reservation confirmation tracking customer member
    membership patient employee passport license licence policy claim shipment package parcel transaction
    phone mobile ssn 주문 송장 운송장 계좌 카드 예약 접수 고객 회원 여권 면허 사번 학번 전화 연락처
    휴대폰 핸드폰 주민 등록
"""
_ANY_LABEL = re.compile("|".join(_LABELS.split()))  # a quick way past most numbers
# Ends where a number starts: its label, as in "order no. AB-" or 주문번호는.
_LABEL_BEFORE = re.compile(
    rf"""(?<![a-z])(?:{"|".join(_LABELS.split())})
    (?P<named>[ _]?(?:number|num|no\.?|id|code|ref(?:erence)?|ending(?:[ ](?:in|with))?
        |번호|끝자리|뒷자리)|[ ]?\#)?
    (?:[ ]is|[은는이가])?[ :=\#"']{{0,4}}(?:[a-z0-9]{{1,6}}-?)?$""",
    re.VERBOSE,
)
_NUMERAL = re.compile(r"[0-9][0-9-]{2,}+")
_QUANTITY = re.compile(r"[,.]\d|[원개건명년%]|만 ?원| (?:dollars|euros|units|items|pieces)")
_YEAR = re.compile(r"(?:19|20)\d\d(?:-\d\d-\d\d)?")
_END_OF_CODE = re.compile(r"[^A-Za-z0-9-]")
_LABEL_REACH_CHARS = 40


def holds_identifier(text: str) -> bool:
    if "@" in text and _EMAIL.search(text.replace(_GIT_REMOTE, "")):
        return True
    if not _DIGITS.search(text):
        return False
    return _NUMBER.search(text) is not None or any(_labelled_numbers(text))


def identifiers_in(text: str) -> Iterator[str]:
    for email in _EMAIL.finditer(text):
        before = text[max(0, email.start() - _MAX_MAILBOX_CHARS) : email.start()]
        if mailbox := _MAILBOX.match(before[::-1]):
            yield mailbox[0][::-1] + email[0]
    yield from _NUMBER.findall(text)
    yield from _labelled_numbers(text)


def _labelled_numbers(text: str) -> Iterator[str]:
    for numeral in _NUMERAL.finditer(text):
        start, end = numeral.span()
        before = text[max(0, start - _LABEL_REACH_CHARS) : start].lower()
        label = _ANY_LABEL.search(before) and _LABEL_BEFORE.search(before)
        if not label:
            continue
        # "Order 48213" is an order number; "order 500 units" and "policy 2024" are not.
        is_quantity = end - start < 4 or _QUANTITY.match(text, end) or _YEAR.fullmatch(numeral[0])
        if label["named"] or not is_quantity:
            # With its label and any letters, as AB-1234 is not CD-1234.
            yield label[0] + _END_OF_CODE.split(text[start : end + _LABEL_REACH_CHARS], maxsplit=1)[0]
