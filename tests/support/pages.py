"""Reads the pages under docs/, so that tests hold the product to what they say."""

import os
import re
import subprocess

from support import BINARIES, PATIENCE, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/*.md")]


def section(page, heading):
    """The text under `heading`, up to the next heading. `page` is a path from docs/."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    found = re.search(rf"^##+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", text, re.M | re.S)
    assert found, f"{page} has no section {heading!r}"
    return found[1]


def blocks(text, language):
    """The contents of the code blocks in `language`."""
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)
    assert found, f"no {language} block"
    return found


def run_example(page, heading, cwd, runtime_directory):
    """Runs each command of the section's console block, which must print what the page shows."""
    variables = {"PATH": f"{BINARIES}:{os.environ['PATH']}", "RATEZONE_DIR": str(runtime_directory)}
    (example,) = blocks(section(page, heading), "console")
    for step in re.split(r"^\$ ", example, flags=re.M)[1:]:
        command, shown = step.split("\n", 1)
        result = subprocess.run(
            ["sh", "-c", command],
            cwd=cwd,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert result.stdout + result.stderr == shown, command
