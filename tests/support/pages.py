"""Reads the pages under docs/, so that tests hold the product to what they say."""

import re

from support import ROOT


def section(page, heading):
    """The text under `heading`, up to the next heading."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    found = re.search(rf"^##+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", text, re.M | re.S)
    assert found, f"{page} has no section {heading!r}"
    return found[1]


def blocks(text, language):
    """The contents of the code blocks in `language`."""
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)
    assert found, f"no {language} block"
    return found
