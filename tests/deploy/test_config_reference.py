import re

from scripts.config_reference import PAGE, render
from serve.settings import AppSettings


def test_the_committed_page_is_current():
    is_current = PAGE.read_text(encoding="utf-8") == render()
    assert is_current, "The settings have changed: run `.venv/bin/python scripts/config_reference.py`"


def test_each_key_of_each_model_stands_once():
    root = AppSettings.model_json_schema()
    keys = [key for model in (root, *root["$defs"].values()) for key in model["properties"]]
    assert sorted(re.findall(r"^\| `(\w+)` \|", render(), re.MULTILINE)) == sorted(keys)


def test_each_link_to_a_section_finds_its_heading():
    page = render()
    headings = {re.sub(r"[^\w-]", "", text).lower() for text in re.findall(r"^## (.*)", page, re.MULTILINE)}
    assert set(re.findall(r"\]\(#(.*?)\)", page)) == headings
