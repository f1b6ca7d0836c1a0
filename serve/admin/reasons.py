"""The lookup's codes in plain words: what happened, and what would change it."""

from typing import NamedTuple

from cache.request import CacheRequest


class Words(NamedTuple):
    why: str
    remedy: str = ""


APPROVE = "Approve an answer for this question."
ADD_WORDING = "If both should get that answer, add this question to its wordings."
ASK_ONCE = "Once it is answered, an identical request hits."
NAME_USER = "Send `user`, or the header that `gateway.user_header` names."
SEE_STATUS = "`warmfront status` shows what is wrong."

_HITS = {
    "identical": Words("The same request was answered before."),
    "same_text": Words("It is the same question, but for case, spacing and final punctuation."),
    "threshold": Words("Its similarity reaches the threshold, and no guard doubts the match."),
    "same_words": Words("Both have the same content words, so the threshold does not apply."),
    "checked": Words("The judge read both questions and the answer, and found that it serves both."),
    "learned": Words("The judge has accepted so many matches like it that this one needs no check."),
    "in_flight": Words("The same request is being answered now, and this one would share that answer."),
}
_MISSES = {
    "new": Words("No identical request is stored.", ASK_ONCE),
    "gone": Words("The answer that matched expired or was removed during the lookup."),
    "empty": Words(
        "No question is stored with the same model, prompt, earlier turns and options.",
        f"{ASK_ONCE} Give Explain every field that your client sends.",
    ),
    "far": Words("The nearest question is not similar enough.", APPROVE),
    "rejected": Words("The judge found that it asks about something else.", APPROVE),
    "risky": Words(
        "It may have the same answer, but the risk is over the error budget.",
        f"{APPROVE} Raising `semantic.max_error` may also serve it.",
    ),
    "late": Words(
        "The judge did not answer within the deadline. A late verdict is kept for the next asker.",
        "Raise `gateway.cache_deadline_ms`.",
    ),
    "check_failed": Words("The judge was busy or down, or its calls for this minute were spent.", SEE_STATUS),
    "unchecked": Words(
        "It may have the same answer, which only a fresh one can show.", "Set `semantic.judge` to `model`."
    ),
    "replaced": Words(
        "The nearest cached answer has given way to an approved one, which does not cover it.", ADD_WORDING
    ),
    "particular": Words(
        "That answer repeats a detail of its own question, so it is about its asker.", APPROVE
    ),
    "command": Words("The nearest question dictates its own reply, so that serves no other.", APPROVE),
    "task": Words(
        "The text is data for a task, such as a translation, so only identical text hits.",
        "If it is the system prompt that seems to set a task, register it with `sets_a_task: false`, "
        "or set `cache.prompts_are` to `questions`.",
    ),
    "unfit": Words(
        "The approved answer is longer than `max_tokens`, holds a stop string, or is not in the prompt's language.",
        "Raise the limit, or approve an answer in that language in a namespace of its own.",
    ),
    "refused": Words("That answer was reported or found wrong for this question.", APPROVE),
    "audit": Words("It is a hit that is sent to the model, to check the cache.", "Most such requests hit."),
    "shadow": Words(
        "It would hit, but the semantic tier is in shadow mode.", "Set the tenant's `semantic` to on."
    ),
    "exact_shadow": Words(
        "It would hit, but the exact tier is in shadow mode.", "Set the tenant's `exact` to on."
    ),
    "too_long": Words(
        "It is too long to be compared by meaning, and no identical request is stored.",
        "Move fixed text to the system message. For retrieved text, send the question as `cache.query`.",
    ),
    "overloaded": Words("The semantic tier was too busy to look.", "Raise `semantic.replicas`."),
    "indexing": Words(
        "The semantic tier does not have the latest approved answers yet, and one may have replaced the stored answer.",
        "It passes once the tier has embedded them.",
    ),
    "unavailable": Words("The semantic tier could not reach Redis.", SEE_STATUS),
    "semantic_fault": Words("The semantic tier failed, or was too slow.", SEE_STATUS),
    "redis_fault": Words("Redis failed, or was too slow.", SEE_STATUS),
    "no_cache": Words("The request asks for a fresh answer.", "Leave out `no-cache` and a maximum age of 0."),
}
_BYPASSES = {
    "realtime": Words(
        "It asks about live state, which is never cached.",
        "If its answer is fixed, approve one for these very words, or set `cache.classify` to false.",
    ),
    "draw": Words(
        "It asks for something random or creative, which each asker gets afresh.",
        "Send `temperature: 0` or a `seed`. Identical requests then hit.",
    ),
    "request": Words(
        "The request declines the cache.", "Leave out `use-cache: false`, `no-cache` and `no-store`."
    ),
    "off": Words("Both tiers are off for this tenant or model.", "Set its `exact` or `semantic` to on."),
    "not-requested": Words(
        "Only requests with a `cache` object are cached.", "Send one, or change `cache.when`."
    ),
    "temperature": Words("Only requests at temperature 0 are cached.", "Send that, or change `cache.when`."),
    "tag": Words(
        "It has a tag that is never cached.", "Take the tag out of the request or `cache.bypass_tags`."
    ),
    "never-cache": Words(
        "It has a phrase that is never cached.", "Take the phrase out of `cache.never_cache`."
    ),
    "remote-media": Words("It refers to media by URL, which may change.", "Send the media inline."),
    "no-user": Words("Answers are kept for each user, and the request names none.", NAME_USER),
    "zero-ttl": Words(
        "Its kind of question has a lifetime of 0.", "Raise `cache.lifetimes` or `cache.ttl_s`."
    ),
}
# Only Explain tells these apart. They are too costly to find out for every request.
_FINDINGS = {
    "semantic_off": Words(
        "No identical request is stored, and the semantic tier is off for it.",
        "Set `semantic` to on for the tenant, and `semantic.mode` in the config. Leave out `cache.semantic: false`.",
    ),
    "not_comparable": Words(
        "No identical request is stored. Completions, and requests with media or tool results, hit in no other way."
    ),
    "query_not_allowed": Words(
        "No identical request is stored, and the tenant may not send `cache.query`.",
        "Set its `cache.allow_query` to true.",
    ),
    "private": Words(
        "No identical request is stored. It is private, and names no user or another one.",
        NAME_USER,
    ),
    "other_namespace": Words("The same question has an answer in another namespace."),
    "other_model": Words("The same question is stored for another model."),
    "other_prompt": Words("The same question is stored under another prompt, or under none."),
    "other_options": Words(
        "The same question is stored, but something else that its answer depends on differs: the API, the system "
        "message, a prompt's version or variable, earlier turns, the user, the day, the model's weights, "
        "or an option such as `temperature`.",
        f"{ASK_ONCE} Give Explain every field that your client sends.",
    ),
    "too_old": Words(
        "Its answer is stored, but is older than this request accepts.", "Allow a higher maximum age."
    ),
    "held": Words(
        "Its approved answer is held for review, since a document changed.", "Confirm or edit the answer."
    ),
    "expired": Words("Its approved answer has expired.", "Give the answer a later expiry, or none."),
    "later_turn": Words(
        "The message leans on the earlier turns, or they may change its answer, so only this chat's own answers serve.",
        "Send the question without the earlier turns.",
    ),
    "not_plain_text": Words(
        "An approved answer is one plain text, and this request asks for something else.",
        "Ask for one answer in a chat, with no JSON format, forced tool or media.",
    ),
    "exact_not_on": Words(
        "Approved answers are served only while the exact tier is on.", "Set `exact` to on."
    ),
    "tool": Words(
        "The message may be meant for one of the tools on offer, so the model must see it.", "Send no tools."
    ),
}
WORDS = _HITS | _MISSES | _BYPASSES | _FINDINGS

DIFFERENCES = {
    "language": "their language",
    "number": "a number",
    "identifier": "an identifier",
    "quote": "quoted text",
    "time": "a date or time",
    "name": "a name",
    "negation": "a negation",
    "opposite": "a word with the opposite meaning",
    "order": "the order of their words",
    "content": "a key word",
    "addition": "added words",
    "question": "the kind of question",
    "inflection": "a word's form",
    "person": "who is meant",
}


def of_other_version(stored: int, asked: int) -> Words:
    return Words(
        f"Its answer was written under version {stored} of the prompt, and this request gets version {asked}.",
        f"{ASK_ONCE} For the earlier answer, send `prompt_version: {stored}`, or make that version the default.",
    )


def past_budget(words: Words, refusal: str) -> Words:
    return Words(
        f"{words.why} So it gets a 429. {refusal}", f"Raise the budget, or wait. {words.remedy}".strip()
    )


def followable(words: Words, request: CacheRequest) -> Words:
    """With the remedy replaced, where it could not work for this request."""
    remedy = words.remedy
    if request.why_no_approved and not request.bypass:
        for useless in (APPROVE, ADD_WORDING):
            remedy = remedy.replace(useless, ASK_ONCE)
    if not request.plan.write:
        remedy = remedy.replace(
            ASK_ONCE, "Its answer would not be stored. Leave out `no-store`, and a `ttl` of 0."
        )
    return words._replace(remedy=remedy)


def in_words(code: str, *, of_approved: bool = False) -> Words:
    """A code that is not listed is given as it is."""
    if (kind := code.removeprefix("guard_")) != code:
        words = Words(
            f"The two differ in {DIFFERENCES.get(kind, kind)}, which can change the answer.", APPROVE
        )
    else:
        words = WORDS.get(code, Words(f"The reason is `{code}`."))
    return words._replace(remedy=words.remedy.replace(APPROVE, ADD_WORDING)) if of_approved else words
