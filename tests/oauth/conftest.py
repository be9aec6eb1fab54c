import time

import pytest
from support.authorization import World

from mcpgen import OAuth


@pytest.fixture
def world():
    return World()


@pytest.fixture
def oauth(world):
    """Makes an `OAuth` whose person agrees at once."""

    def make(*arguments, **options):
        defaults = {"authorize": world.authorize, "redirect_uri": "http://127.0.0.1:7003/back"}
        return OAuth(*arguments, http_client=world.http, **defaults | options)

    return make


@pytest.fixture
def an_hour_passes(monkeypatch):
    def advance():
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + 3600)

    return advance
