"""Reading and rewriting requests."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from serve.api.dialects import CHAT, COMPLETIONS, DIALECTS, MESSAGES, RESPONSES
from serve.api.errors import ApiError

URL = "https://example.test/a.png"
TOOL = {"type": "function", "function": {"name": "z", "description": "Z", "parameters": {"type": "object"}}}
MARK = {"cache_control": {"type": "ephemeral"}}
each_conversation = pytest.mark.parametrize("dialect", [CHAT, RESPONSES, MESSAGES], ids=lambda d: d.name)


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def text(value):
    return {"type": "text", "text": value}


def request(dialect, *turns, system=None, **rest):
    if dialect is COMPLETIONS:
        return {"prompt": turns[-1]["content"], **rest}
    if dialect is CHAT:
        return {"messages": [*([{"role": "system", "content": system}] if system else []), *turns], **rest}
    turns_field, system_field = ("input", "instructions") if dialect is RESPONSES else ("messages", "system")
    return {turns_field: list(turns), **({system_field: system} if system else {}), **rest}


@each_conversation
def test_view_of_a_conversation(dialect):
    turns = user("Hi"), assistant("Hello"), user([text("Why"), text("not?")])
    view = dialect.view(request(dialect, *turns, system="Be brief.", stream=True, temperature=0))
    assert (view.question, view.system, view.num_earlier_turns) == ("Why\nnot?", "Be brief.", 2)
    assert (view.stream, view.temperature, view.max_tokens, view.takes_plain_text) == (True, 0, None, True)
    assert not (view.has_media or view.has_tool_results or view.wants_json)
    assert dialect.view(request(dialect, user("Hi"), assistant("Hel"))).question is None


@pytest.mark.parametrize(
    ("dialect", "extra"),
    [
        (CHAT, {"user": "ann", "max_tokens": 3, "max_completion_tokens": 7}),
        (COMPLETIONS, {"user": "ann", "max_tokens": 7}),
        (RESPONSES, {"user": "ann", "max_output_tokens": 7}),
        (MESSAGES, {"metadata": {"user_id": "ann"}, "max_tokens": 7}),
    ],
)
def test_user_and_limit(dialect, extra):
    view = dialect.view(request(dialect, user("Hi"), **extra))
    assert (view.user, view.max_tokens, view.question) == ("ann", 7, "Hi")


@each_conversation
@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": URL}},
        {"type": "input_image", "image_url": URL},
        {"type": "video_url", "video_url": {"url": URL}},
        {"audio_url": URL},
        {"type": "text", "text": "With a uuid, vLLM fetches this.", "uuid": "1", "image_url": {"url": URL}},
        {"type": "image", "source": {"type": "url", "url": URL}},
        {"type": "tool_result", "content": [{"type": "image", "source": {"type": "url", "url": URL}}]},
    ],
)
def test_remote_media_is_found_in_every_spelling(dialect, part):
    view = dialect.view(request(dialect, user([text("What is this?"), part])))
    assert (view.remote_urls, view.has_media, view.question) == ((URL,), True, None)


def test_inline_media_is_not_remote():
    view = CHAT.view(request(CHAT, user([{"image_url": "data:image/png;base64,AA"}]), user("And?")))
    assert (view.remote_urls, view.has_media, view.question) == ((), True, "And?")


@pytest.mark.parametrize(
    ("dialect", "result"),
    [
        (CHAT, {"role": "tool", "content": [{"image_url": URL}]}),
        (RESPONSES, {"type": "function_call_output", "output": [{"type": "input_image", "image_url": URL}]}),
        (MESSAGES, user([{"type": "tool_result", "content": [{"type": "image", "source": {"url": URL}}]}])),
    ],
)
def test_tool_results(dialect, result):
    view = dialect.view(request(dialect, result, user("So?")))
    assert (view.has_tool_results, view.remote_urls) == (True, (URL,))


@pytest.mark.parametrize(
    ("dialect", "extra", "wants_json"),
    [
        (CHAT, {"response_format": {"type": "json_object"}}, True),
        (CHAT, {"structured_outputs": {"json": {}}}, True),
        (CHAT, {"structured_outputs": {"regex": "a+"}}, False),
        (CHAT, {"tool_choice": "required"}, False),
        (CHAT, {"logprobs": True}, False),
        (CHAT, {"n": 2}, False),
        (COMPLETIONS, {"logprobs": 0}, False),
        (COMPLETIONS, {"prompt": ["a", "b"]}, False),
        (RESPONSES, {"text": {"format": {"type": "json_schema"}}}, True),
        (RESPONSES, {"include": ["message.output_text.logprobs"]}, False),
        (MESSAGES, {"output_config": {"format": {"type": "json_schema"}}}, True),
        (MESSAGES, {"tool_choice": {"type": "any"}}, False),
    ],
)
def test_requests_that_plain_text_would_not_answer(dialect, extra, wants_json):
    view = dialect.view(request(dialect, user("Hi"), **extra))
    assert (view.takes_plain_text, view.wants_json) == (False, wants_json)


@pytest.mark.parametrize(
    ("dialect", "extra", "param"),
    [
        (CHAT, {"messages": [user(5)]}, "messages[0].content"),
        (CHAT, {"stream": "true"}, "stream"),
        (CHAT, {"stream_options": {"include_usage": "no"}}, "stream_options.include_usage"),
        (COMPLETIONS, {"prompt": None}, "prompt"),
        (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id"),
        (RESPONSES, {"background": True}, "background"),
        (RESPONSES, {"conversation": {"id": "c"}}, "conversation"),
        (MESSAGES, {"metadata": {"user_id": 1}}, "metadata.user_id"),
    ],
)
def test_refusals_name_the_field(dialect, extra, param):
    with pytest.raises(ApiError) as caught:
        dialect.view(request(dialect, user("Hi"), **extra))
    assert (caught.value.status, caught.value.param) == (400, param)
    assert param in caught.value.message


@each_conversation
def test_a_registered_prompt_comes_first(dialect):
    shots = [user("1+1?"), assistant("2")]
    body = request(dialect, user("2+2?"), system="Mine.", tools=[{"name": "a"}])
    tool = {
        CHAT: TOOL,
        RESPONSES: {"type": "function", "name": "z", "description": "Z", "parameters": {"type": "object"}},
        MESSAGES: {"name": "z", "description": "Z", "input_schema": {"type": "object"}},
    }[dialect]
    resolved = dialect.with_prompt(body, "Ours.", shots, [TOOL])
    assert resolved == request(
        dialect, *shots, user("2+2?"), system="Ours.\n\nMine.", tools=[tool, {"name": "a"}]
    )
    assert dialect.with_sorted_tools(resolved)["tools"] == [{"name": "a"}, tool]
    bare = request(dialect, user("2+2?"))
    assert dialect.with_prompt(bare, "Ours.", [], []) == request(dialect, user("2+2?"), system="Ours.")
    assert dialect.view(dialect.with_system(body, "Other.")).system == "Other."


def test_a_registered_prompt_joins_any_form_of_system_text():
    body = {"input": [{"role": "developer", "content": "Mine."}, user("Hi")]}
    merged = {"role": "system", "content": "Ours.\n\nMine."}
    assert RESPONSES.with_prompt(body, "Ours.", [], []) == {"input": [merged, user("Hi")]}
    body = request(MESSAGES, user("Hi"), system=[text("A"), text("B")])
    assert MESSAGES.with_prompt(body, "Ours.", [], [])["system"] == [text("Ours.\n\n"), text("A"), text("B")]
    assert COMPLETIONS.with_prompt({"prompt": "Hi"}, "Ours.", [], []) == {"prompt": "Ours.\n\nHi"}
    with pytest.raises(ApiError):
        COMPLETIONS.with_prompt({"prompt": [1, 2]}, "Ours.", [], [])


def test_cache_markers_are_not_in_the_key():
    def body(mark):
        result = {"type": "tool_result", "content": [text("ok") | mark]} | mark
        tool = {"name": "t", "input_schema": {"properties": MARK}} | mark
        return request(MESSAGES, user([result]), system=[text("S") | mark], tools=[tool], **mark)

    plain = body({})
    assert MESSAGES.for_key(body(MARK)) == plain
    assert MESSAGES.for_key(plain) is plain
    assert MESSAGES.prefix_text(body(MARK)) == MESSAGES.prefix_text(plain)


@each_conversation
def test_context(dialect):
    old = [user("A"), assistant("a")]
    recent = [user("B"), assistant("calling"), user([{"type": "tool_result"}]), assistant("b")]
    body = request(dialect, *old, *recent, user("Why?"), system="S")
    for num_turns, kept in [(None, old + recent), (9, old + recent), (2, old + recent), (1, recent), (0, [])]:
        assert dialect.context(body, num_turns) == request(dialect, *kept, user(""), system="S")


@pytest.mark.parametrize("dialect", [CHAT, COMPLETIONS])
@pytest.mark.parametrize("echo", [{"echo": True}, {"return_token_ids": True}, {"prompt_logprobs": 0}])
def test_an_answer_that_quotes_its_prompt_matches_no_other_question(dialect, echo):
    def contexts(**extra):
        return [dialect.context(request(dialect, user(question), **extra), None) for question in "AB"]

    assert contexts()[0] == contexts()[1]
    assert contexts(**echo)[0] != contexts(**echo)[1]


@each_conversation
@given(contents=st.lists(st.text(), min_size=2, max_size=5))
def test_prefix_text_grows_with_the_conversation(dialect, contents):
    turns = [(assistant if index % 2 else user)(content) for index, content in enumerate(contents)]
    shorter, longer = (
        dialect.prefix_text(request(dialect, *some, system="S", tools=[TOOL])) for some in (turns[:-1], turns)
    )
    assert longer.startswith(shorter)
    assert contents[-1] in longer[len(shorter) :]


@each_conversation
def test_prefix_text_puts_the_tools_where_the_template_does(dialect):
    body = request(dialect, user("QUESTION"), system="RULES", tools=[TOOL])
    for tools_first, order in [(False, ["RULES", '"Z"', "QUESTION"]), (True, ['"Z"', "RULES", "QUESTION"])]:
        assert sorted(order, key=dialect.prefix_text(body, tools_first=tools_first).index) == order


@each_conversation
def test_an_inline_image_weighs_the_same_whatever_the_size_of_its_file(dialect):
    def with_image(data):
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        if dialect is MESSAGES:
            image = {"type": "image", "source": {"type": "base64", "data": data}}
        return dialect.prefix_text(request(dialect, user([image, text("What is it?")])))

    small, large = with_image("AB+/" * 2_000), with_image("AB+/" * 200_000)
    assert small != large
    assert 4096 < len(small) == len(large) < 4300


def test_for_engine():
    body = request(CHAT, user("Hi"))
    assert CHAT.for_engine(body) == body  # vLLM refuses stream options without a stream
    streamed = body | {"stream": True, "stream_options": {"continuous_usage_stats": True}}
    assert CHAT.for_engine(streamed)["stream_options"] == {"include_usage": True}
    assert RESPONSES.for_engine({"input": "Hi", "store": True})["store"] is False


FIELDS = """messages input prompt system instructions tools tool_choice stream stream_options include_usage n
max_tokens temperature user metadata user_id request_id response_format structured_outputs text format include
output_config role content output type source url image_url function name cache_control
previous_input_messages prompt_embeds prompt_cache_key""".split()  # noqa: SIM905
WORDS = ["user", "system", "assistant", "tool", "text", "image", "tool_result", "", URL]
values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.floats(allow_nan=False) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=2),
    max_leaves=4,
)


def places(value):
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield value, key
            yield from places(child)


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=lambda dialect: dialect.name)
@settings(max_examples=400)
@given(extra=st.dictionaries(st.sampled_from(FIELDS), values, max_size=1), junk=values, data=st.data())
def test_any_json_anywhere_raises_nothing_but_a_400(dialect, extra, junk, data):
    result = {"type": "tool_result", "content": [{"type": "image", "source": {"url": URL}}]}
    turns = user([result]), assistant("a"), user([text("Why?")])
    system = "S" if dialect is RESPONSES else [text("S")]
    body = copy.deepcopy(request(dialect, *turns, system=system, tools=[TOOL, TOOL], stream=True) | extra)
    holder, key = data.draw(st.sampled_from(list(places(body))))
    holder[key] = junk
    before = copy.deepcopy(body)
    try:
        dialect.view(body)
        for one in (body, dialect.with_system(body, "T")):
            dialect.with_sorted_tools(dialect.for_engine(dialect.for_key(one)))
            dialect.context(one, 1), dialect.prefix_text(one), dialect.relay(one, follower=True)
            dialect.replay_stream(dialect.from_text("Hi", "chat"), one)
        dialect.view(
            dialect.with_prompt(body, "Ours.", [user("a")], [] if dialect is COMPLETIONS else [TOOL])
        )
    except ApiError as error:
        assert error.status == 400
    assert body == before
