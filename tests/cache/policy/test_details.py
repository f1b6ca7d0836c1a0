import pytest

from cache.policy.classifier import identifying_details
from cache.policy.classifier.details import MAX_SEARCHED_CHARS


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("kim.a@example.com", "lee.a@example.com"),
        ("010-1234-5678", "010-1234-5679"),
        ("order no. AB-1234", "order no. CD-1234"),
        ("ticket #1234X", "ticket #1234Y"),
        ("Dear Ana Silva,", "Dear Ana Sousa,"),
        ("Mrs. Patel", "Mrs. Park"),
        ("John Smith", "John Smythe"),
        ("김민수 님", "박민수 님"),
    ],
)
def test_details_tell_people_apart_wherever_they_stand(one, other):
    filler = "Refunds take 7 days. " * 1000
    assert identifying_details(f"{filler}{one}. {filler}") == identifying_details(one)
    assert [] != identifying_details(one) != identifying_details(other)


def test_ordinary_text_has_none_unless_it_is_too_long_to_search():
    assert identifying_details("Refunds take 7 days. Order 500 units by 2026.") == []
    assert identifying_details(long := "a" * (MAX_SEARCHED_CHARS + 1)) == [long]
