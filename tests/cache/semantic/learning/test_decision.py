from dataclasses import replace

import numpy as np
import pytest

from cache.semantic.learning import (
    Calibration,
    LearningSettings,
    Neighbour,
    Reason,
    calibrate,
    decide,
    index_vector,
    labelled_pair,
)

SETTINGS = LearningSettings()
STORED, ASKED = "How do I reset my password?", "How can I reset my password?"


@pytest.fixture
def ask(question, guards):
    def ask(text, stored=STORED, calibration=None, refused_for=frozenset(), draw=0.99, **options):
        entry = Neighbour("a", stored, question(stored).vector, "a", refused_for=refused_for)
        calibration = calibration or Calibration()
        return decide(question(text), [entry], guards, calibration, SETTINGS, now_s=0, draw=draw, **options)

    return ask


def test_from_cold_the_rule_is_the_guarded_threshold(ask):
    assert ask(ASKED).reason is Reason.THRESHOLD
    assert ask("I forgot my password").hit is None
    assert ask("Flights from Busan to Seoul", "Flights from Seoul to Busan").reason is Reason.GUARDED


def test_a_withdrawn_threshold_leaves_only_the_same_text(ask):
    withdrawn = Calibration(threshold_withdrawn=True)
    assert ask(ASKED, calibration=withdrawn).hit is None
    assert ask("how do i reset my password", calibration=withdrawn).reason is Reason.SAME_TEXT


def test_an_answer_is_refused_only_for_the_question_it_was_wrong_for(ask, question):
    refused_for = frozenset({question(ASKED).digest})
    assert ask(ASKED.lower(), refused_for=refused_for).hit is None
    assert ask(STORED, refused_for=refused_for).hit is not None


@pytest.mark.parametrize(("amount", "served"), [(9000, False), (500, True)])
def test_a_vaguer_member_does_not_stand_in_for_one_with_another_number(question, guards, amount, served):
    group = [
        Neighbour(text, text, question(text).vector, "fees")
        for text in (
            "How much does it cost to send 500 euros abroad?",
            "What are the charges for sending money to another country?",
        )
    ]
    asked = question(f"What would I pay if I transferred {amount} euros overseas?")
    decision = decide(asked, group, guards, Calibration(), SETTINGS, now_s=0, draw=1)
    assert (decision.candidate is not None) == served


def test_a_language_with_no_analyser_has_no_learned_hits(ask):
    decision = ask("¿Abren la tienda el martes por la tarde?", "¿A qué hora abre la tienda el lunes?")
    assert (decision.reason, decision.case) == (Reason.GUARDED, None)


def test_audits_follow_the_draw_and_shadow_audits_every_hit(ask):
    assert ask(ASKED, draw=0.01).audit and not ask(ASKED).audit
    shadowed = ask(ASKED, shadow=True)
    assert shadowed.audit and shadowed.case.audit_rate == 1


@pytest.mark.parametrize("text", ["", "?", "\ud7a3" * 2000])
def test_odd_texts_have_unit_vectors_and_miss(ask, text):
    assert np.linalg.norm(index_vector(text, np.ones(8, np.float32))) == pytest.approx(1)
    assert ask(text).hit is None


def test_labelled_pairs_start_a_calibration(ask, question, guards):
    things = [
        "invoice",
        "receipt",
        "contract",
        "photo",
        "report",
        "ticket",
        "statement",
        "certificate",
        "playlist",
        "manual",
    ]
    verbs = ["download", "print", "share", "delete", "rename", "sign", "translate", "upload"]
    pairs = []
    for verb in verbs:
        for thing, other in zip(things, [*things[1:], things[0]], strict=True):
            stored = f"How do I {verb} my {thing}?"
            pairs.append((f"I would like to {verb} a {thing} quickly", stored, True))
            pairs.append((f"Why is the {other} page so slow to open on mobile?", stored, False))
    log = [labelled_pair(question(a), question(b), same, guards, SETTINGS, now_s=0) for a, b, same in pairs]
    calibration = calibrate([outcome for outcome in log if outcome], LearningSettings(max_error=0.05))

    gained = [(a, b, same) for a, b, same in pairs if ask(a, b, calibration).reason is Reason.LEARNED]
    assert len(gained) >= 20 and all(same for _, _, same in gained)
    asked, stored, _ = gained[0]
    assert ask(asked, stored).hit is None
    assert ask(asked, stored, replace(calibration, checked_s=-1e6)).reason is Reason.UNAUDITED
