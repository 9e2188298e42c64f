"""Every example of docs/python.md, as it is written there."""

import re

from python_support import python
from support import ROOT


def blocks(language):
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def test_the_examples_run_in_order_against_the_zones_on_the_page(daemon, scratch, monkeypatch):
    served = daemon("\n".join(blocks("toml")))
    monkeypatch.setenv("RATEZONE_DIR", str(served.directory))
    (scratch / "test_page.py").write_text("\n".join(blocks("python")), encoding="utf-8")
    printed = python("-m", "pytest", "--capture=no", "test_page.py", cwd=scratch)
    assert "try again in" in printed
    assert "1 passed" in printed
    assert served.stats()["limits.fixed-window"]["live_keys"] == 1
