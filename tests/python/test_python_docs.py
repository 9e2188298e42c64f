"""Every example of docs/python.md, as it is written there."""

from python_support import python
from support import ROOT
from support.pages import blocks


def test_the_examples_run_in_order_against_the_zones_on_the_page(daemon, scratch, monkeypatch):
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    served = daemon("\n".join(blocks(page, "toml")))
    monkeypatch.setenv("RATEZONE_DIR", str(served.directory))
    (scratch / "test_page.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    printed = python("-m", "pytest", "--capture=no", "test_page.py", cwd=scratch)
    assert "try again in" in printed
    assert "1 passed" in printed
    assert served.stats()["limits.fixed-window"]["live_keys"] == 1
