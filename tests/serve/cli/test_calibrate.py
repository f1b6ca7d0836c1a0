import json

import pytest

from serve.cli.calibration.labels import Pair, read_labels
from serve.cli.failure import Failure


def test_verdicts_are_read_as_people_write_them(tmp_path):
    (file := tmp_path / "pairs.csv").write_text(
        "질문1;질문2;동일\na;b;TRUE\nc;d;아니오\ne;f;0\n", encoding="utf-8"
    )
    assert sorted(read_labels(file)) == [Pair("a", "b", True), Pair("c", "d", False), Pair("e", "f", False)]
    file.write_text("sentence1,sentence2,label\na,b,1\nc,d,maybe\n")
    with pytest.raises(Failure, match="line 3: `label` is 'maybe'"):
        read_labels(file)


def test_a_log_pairs_each_question_with_its_nearest(run, jsonl):
    topics = {
        "password": [
            "How do I reset my password?",
            "How can I reset my password?",
            "how do i reset my password",
        ],
        "refund": ["How do I get a refund?", "How can I get a refund?"],
    }
    file = jsonl({"text": text, "label": label} for label, texts in topics.items() for text in texts)
    report = json.loads(run("calibrate", file, "--offline", "--json").stdout)
    assert sorted(pair["same"] for pair in report["pairs"]) == [False, True, True]
    advice = f"semantic.threshold: {report['recommended_threshold']}`. It hits 100.0%"
    assert advice in run("calibrate", file, "--offline").stdout


def test_pairs_of_one_kind_recommend_nothing(run, jsonl):
    assert "needs both" in run("calibrate", jsonl([{"a": "x", "b": "y", "same": True}]), "--offline").stderr
