"""Every example of docs/middleware.md, as it is written there."""

import os
import subprocess
import sys

from support import ROOT
from support.pages import blocks

USE = """
import django
from django.conf import settings
from django.utils.module_loading import import_string
from starlette.testclient import TestClient

print(TestClient(api).get("/api/items").headers["RateLimit-Policy"])
local = TestClient(api, client=("127.0.0.1", 1))
print(*(local.post("/login", json={"account": it}).status_code for it in [" "] + 6 * ["ann"]))
print(*(local.post("/api/complete").status_code for _ in range(2)))
print(TestClient(asgi_app, client=("127.0.0.1", 1)).get("/search").text)
settings.configure(INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"])
django.setup()
for name in [*MIDDLEWARE, *AUTHENTICATION_BACKENDS, AUTH_PASSWORD_VALIDATORS[0]["NAME"]]:
    import_string(name)
"""


def test_the_examples_run_in_order_against_the_configuration_on_the_page(daemon):
    page = (ROOT / "docs/middleware.md").read_text(encoding="utf-8")
    served = daemon("\n".join(blocks(page, "toml")))
    printed = subprocess.check_output(
        [sys.executable, "-c", "\n".join([*blocks(page, "python"), USE])],
        env=os.environ | {"RATEZONE_DIR": str(served.directory)},
        text=True,
    )
    assert printed.splitlines() == [
        '"users";q=100;w=3600',
        "422 " + "200 " * 5 + "429",
        "200 429",
        '{"error":"slow down"}',
    ]
