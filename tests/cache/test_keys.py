import orjson
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from cache.keys import IGNORED_FIELDS, Audience, key_of

AUDIENCE = Audience("acme", "", "chat/1", "weights")
scalars = st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.text(max_size=8)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=8,
)
names = st.text(max_size=8).filter(lambda name: name not in IGNORED_FIELDS)
bodies = st.dictionaries(names, values, max_size=5)


def reversed_keys(value):
    if isinstance(value, dict):
        return {name: reversed_keys(value[name]) for name in reversed(value)}
    return [reversed_keys(item) for item in value] if isinstance(value, list) else value


@given(bodies, st.dictionaries(st.sampled_from(sorted(IGNORED_FIELDS)), values))
def test_field_order_and_ignored_fields_do_not_count(body, ignored):
    assert key_of(AUDIENCE, ignored | reversed_keys(body)) == key_of(AUDIENCE, body)


@given(bodies, names, values, values)
def test_every_other_field_counts(body, name, one, other):
    assume(orjson.dumps(one, option=orjson.OPT_SORT_KEYS) != orjson.dumps(other, option=orjson.OPT_SORT_KEYS))
    assert key_of(AUDIENCE, body | {name: one}) != key_of(AUDIENCE, body | {name: other})


@given(st.lists(st.tuples(*[st.text("a|:", max_size=2)] * 6), min_size=2, max_size=2, unique=True))
def test_audiences_never_collide(audiences):
    assert len({key_of(Audience(*parts), {}) for parts in audiences}) == 2


@pytest.mark.parametrize(
    "holder",
    [
        lambda schema: {"tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}]},
        lambda schema: {"tools": [{"name": "f", "input_schema": schema}]},
        lambda schema: {
            "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
        },
        lambda schema: {"text": {"format": {"type": "json_schema", "schema": schema}}},
        lambda schema: {"structured_outputs": {"json": schema}},
    ],
)
def test_key_order_counts_inside_schemas_and_not_around_them(holder):
    schema = {"properties": {"reasoning": {}, "verdict": {}}}
    assert key_of(AUDIENCE, holder(schema)) != key_of(AUDIENCE, holder(reversed_keys(schema)))
    assert key_of(AUDIENCE, holder(schema)) == key_of(AUDIENCE, reversed_keys(holder(reversed_keys(schema))))


def test_a_whole_number_is_the_same_however_it_is_written():
    assert key_of(AUDIENCE, {"temperature": 0}) == key_of(AUDIENCE, {"temperature": 0.0})


def test_the_key_of_stored_entries_stays_the_same():
    body = {"model": "chat", "messages": [{"role": "user", "content": "안녕하세요"}]}
    assert key_of(AUDIENCE, body) == "f337de42b2b292cc1262130d52a17a05"
