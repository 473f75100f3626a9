import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from pqmatrix_loadtest import cli

TINY = """
sent_per_user_day: 2
received_per_user_day: 2
community_size: 2
rooms_per_user: 1
devices_per_user: 1
warm_up_days: 1
ticks_per_day: 1
sampled_share: 0.5
"""


@pytest.fixture
def folder():
    """Under root, PostgreSQL runs as another user, who cannot enter pytest's folders."""
    with TemporaryDirectory() as name:
        (path := Path(name)).chmod(0o755)
        (path / "tiny.yaml").write_text(TINY)
        yield path


@pytest.fixture
def in_process(folder, monkeypatch):
    """Saves the seconds that a new process spends on imports."""

    def run(*arguments):
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "argv", ["pqmatrix-loadtest", *arguments])
        monkeypatch.setattr(cli.signal, "signal", lambda *_: None)
        cli.main()

    return run
