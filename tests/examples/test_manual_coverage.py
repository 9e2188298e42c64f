"""Every code block of the manual belongs to a test. A new one fails here until it has its own."""

import collections
import re

from support import ROOT
from support.pages import PAGES

MANUAL, INSTALLS = "tests/examples/test_manual.py", "tests/deploy/installs.py"
C = "tests/c/test_c_install.py"
COMMANDS, GUARDS = "tests/cli/test_cli_commands.py", "tests/cli/test_cli_guards.py"
KEYS, REPLAY = "tests/watch/test_watch_keys.py", "tests/replay/test_replay_output.py"

# These tests take every block of a language that they find on a page.
WHOLE_PAGES = [
    (r"README\.md|docs/.*", "toml", "crates/core/tests/inputs/documents.rs"),
    (r"README\.md", "python", MANUAL),
    (r"docs/middleware\.md", "python", "tests/web/test_web_docs.py"),
    (r"docs/python\.md", "python", "tests/python/test_python_docs.py"),
    (r"docs/rust\.md", "rust|rust,no_run", "tests/src/lib.rs"),
    (r"docs/http\.md", "http", "crates/client/tests/http/answers.rs"),
]
# Blocks that only run the project's own tests and benchmarks. test_manual.py checks their names.
OWN_TESTS = r"((\w+=\S+ )?cargo test .*\n|tests/(bench/)?run\b.*\n)+"
# The others, one row a block: its page, heading and language, and the test that reads it.
BLOCKS = [
    *3 * [("README.md", "Run it", "sh", INSTALLS)],
    ("docs/c.md", "Install", "sh", C),
    ("docs/c.md", "A first program", "c", C),
    ("docs/c.md", "A first program", "sh", C),
    *[("docs/c.md", it, "c", C) for it in ("Calls", "Logins", "Holds", "Orders", "HTTP")],
    ("docs/deployment.md", "The Debian package", "sh", INSTALLS),
    ("docs/deployment.md", "The Debian package", "sh", MANUAL),
    *2 * [("docs/deployment.md", "systemd", "ini", MANUAL)],
    ("docs/deployment.md", "What the group is trusted with", "ini", MANUAL),
    ("docs/deployment.md", "Containers", "sh", MANUAL),
    ("docs/distributed.md", "What the store needs", "text", "tests/global/test_global_settings.py"),
    ("docs/monitoring.md", "One key", "console", KEYS),
    ("docs/monitoring.md", "Why is this customer refused?", "console", KEYS),
    ("docs/monitoring.md", "The log", "text", "tests/watch/test_watch_log.py"),
    ("docs/nginx.md", "Import", "nginx", "tests/import/test_import_files.py"),
    ("docs/nginx.md", "Import", "console", "tests/import/test_import_files.py"),
    ("docs/operations.md", "Reload", "console", "tests/operations/test_reload.py"),
    ("docs/protocol.md", "An example", "text", "tests/cli/test_protocol_calls.py"),
    ("docs/proxies.md", "nginx", "nginx", MANUAL),
    ("docs/proxies.md", "The JSON call", "console", "tests/http/test_http_endpoint.py"),
    ("docs/python.md", "Install", "sh", INSTALLS),
    ("docs/ratectl.md", "Calls", "console", COMMANDS),
    ("docs/ratectl.md", "Validating a configuration", "console", COMMANDS),
    ("docs/ratectl.md", "Replaying a trace", "console", COMMANDS),
    *[("docs/ratectl.md", it, "console", GUARDS) for it in ("Logins", "Holds", "Slots", "Bans")],
    ("docs/ratectl.md", "Overrides and grants", "console", GUARDS),
    ("docs/ratectl.md", "Bans", "nft", "tests/cli/test_cli_orders.py"),
    ("docs/replay.md", "The report", "console", REPLAY),
    ("docs/replay.md", "Comparing keys", "console", REPLAY),
    ("docs/replay.md", "Suggesting a limit", "console", REPLAY),
    ("examples/service/README.md", "Run it", "sh", INSTALLS),
    ("examples/service/README.md", "Try it", "console", "tests/examples/test_example_service.py"),
]


def blocks_that_need_a_row():
    parts = r"^( *)(```+|~~~+)(.*)\n((?s:.*?))^ *\2|^#+ (.*)"
    for page in PAGES:
        name, heading = str(page.relative_to(ROOT)), None
        for indent, fence, language, code, title in re.findall(parts, page.read_text(), re.M):
            heading = title or heading
            is_taken = (indent, fence) == ("", "```") and any(
                re.fullmatch(pages, name) and re.fullmatch(languages, language)
                for pages, languages, _ in WHOLE_PAGES
            )
            if fence and not is_taken and not re.fullmatch(OWN_TESTS, code):
                yield name, heading, language


def test_every_block_has_a_test():
    found = collections.Counter(blocks_that_need_a_row())
    assert found == collections.Counter(row[:3] for row in BLOCKS)


def test_each_of_those_tests_reads_its_block():
    def reads(page, heading, _, test):
        source = (ROOT / test).read_text()
        return f'{page.removeprefix("docs/")}"' in source and f'"{heading}"' in source

    assert [row for row in BLOCKS if not reads(*row)] == []
    assert [test for _, _, test in WHOLE_PAGES if '.md"' not in (ROOT / test).read_text()] == []
