"""Recognise opposites. A pair that is missing here is still doubted, softly, as a replaced word."""

_PAIRS = (
    "maximum minimum, max min, most least, more less, more fewer, best worst, better worse, good bad, "
    "high low, higher lower, highest lowest, big small, bigger smaller, biggest smallest, long short, "
    "longer shorter, longest shortest, fast slow, faster slower, fastest slowest, hot cold, old new, "
    "oldest newest, oldest youngest, early late, earliest latest, cheap expensive, before after, "
    "over under, on off, in out, up down, open close, begin stop, begin end, buy sell, add delete, "
    "create delete, deposit withdraw, deposit withdrawal, win lose, gain lose, accept reject, allow block, "
    "allow deny, approve deny, show hide, push pull, lend borrow, raise lower, rise fall, pro con, "
    "true false, left right, north south, east west, public private, arrival departure, arrive depart, "
    "plus minus, multiply divide, positive negative, ascend descend, male female, man woman, 장점 단점, "
    "최대 최소, 최고 최저, 입금 출금, 매수 매도, 구매 판매, 구매 팔, 가입 탈퇴, 가입 해지, 시작 종료, "
    "출발 도착, 증가 감소, 상승 하락, 인상 인하, 수입 수출, 추가 삭제, 설치 삭제, 설정 해제, 허용 차단, "
    "로그인 로그아웃, 업로드 다운로드, 체크인 체크아웃, 켜 끄, 열 닫, 올리 내리, 오르 내리, 늘리 줄이, "
    "높이 낮추, 높 낮, 크 작, 많 적, 길 짧, 빠르 느리, 싸 비싸, 좋 나쁘, 덥 춥, 쉽 어렵, 이기 지, 전 뒤, "
    "이상 이하, 이상 미만, 초과 미만, 찬성 반대, 성공 실패, 유료 무료, 국내 해외, 남자 여자, 첫차 막차, "
    "입국 출국, 오름차순 내림차순"
)
_OPPOSITES = frozenset(frozenset(pair.split()) for pair in _PAIRS.split(","))
NEGATING_PREFIXES = ("un", "dis", "de", "in", "im", "il", "ir", "non", "anti", "비", "불", "미", "무", "부")
_OPPOSED_PREFIXES = (
    ("en", "dis"),
    ("en", "de"),
    ("in", "de"),
    ("in", "ex"),
    ("im", "ex"),
    ("in", "out"),
    ("up", "down"),
    ("over", "under"),
)


def are_opposite(one: str, other: str) -> bool:
    return frozenset((one, other)) in _OPPOSITES or _prefix_turns(one, other) or _prefix_turns(other, one)


def _prefix_turns(one: str, other: str) -> bool:
    if len(one) > 1 and other.endswith(one) and other.removesuffix(one) in NEGATING_PREFIXES:
        return True
    return any(
        one.startswith(first) and other == second + one.removeprefix(first)
        for first, second in _OPPOSED_PREFIXES
    )
