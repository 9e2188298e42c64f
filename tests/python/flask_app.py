"""An ordinary Flask-Limiter application, for gunicorn."""

import os

from flask import Flask
from flask_limiter import Limiter

import ratezone.limits  # noqa: F401

app = Flask(__name__)
limiter = Limiter(lambda: "everyone", app=app, storage_uri=os.environ["STORAGE_URI"])
# Opens the zones, which under --preload is before the fork.
limiter.storage.get("warm")


@app.get("/")
@limiter.limit("100/minute")
def limited():
    return "ok"


@app.after_request
def name_the_worker(response):
    response.headers["Worker"] = str(os.getpid())
    return response
