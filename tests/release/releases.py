"""The past releases, each installed from its commit into an environment of its own."""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from support.services import require

# Every test here runs against each of these. A new release needs only its line.
COMMITS = {
    "1": "16454c2fdd2323e274fc045a6b5337844bb6d0bc",
}

ROOT = Path(__file__).parents[2]
UV = ROOT / ".tools" / "bin" / "uv"


class Release(NamedTuple):
    """Where one version of the three packages is installed, and the environment variables to run it with."""

    python: Path
    environment: dict[str, str]

    async def run(self, program, *arguments, cwd=None, stdin="", **variables):
        """Run one of the release's commands, which must succeed. Returns its output."""
        command, environment = [self.python.with_name(program), *arguments], self.environment | variables
        # In a thread, since the test's loop serves the proxy that the command may talk to.
        done = await asyncio.to_thread(
            subprocess.run, command, cwd=cwd, env=environment, input=stdin, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout


def working_tree():
    return Release(Path(sys.executable), dict(os.environ))


def installed(name):
    """The release of this name. The first call builds it, which takes minutes; later runs find it under .tools."""
    commit, folder = COMMITS[name], (ROOT / ".tools" / "releases" / name).resolve()
    # PYTHONPATH could put the working tree's code in the release's place.
    environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "VIRTUAL_ENV")}
    release, stamp = Release(folder / "bin" / "python", environment), folder / "commit"
    with FileLock(folder.with_name(f"{name}.lock")):
        if not (release.python.exists() and stamp.exists() and stamp.read_text() == commit):
            _build(name, commit, environment | {"UV_PROJECT_ENVIRONMENT": str(folder)})
            stamp.write_text(commit)
    return release


def _build(name, commit, environment):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    require(
        archive.returncode == 0,
        f"Release {name} (commit {commit[:7]} is not in this clone; in a shallow one, run `git fetch --unshallow`)",
    )
    require(UV.exists(), "uv (`make setup` puts it under .tools)")
    # Built outside the checkout, whose ignore rules would otherwise apply to the release's files.
    with tempfile.TemporaryDirectory(prefix="pqmatrix-release-") as source:
        subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
        sync = [UV, "sync", "--locked", "--no-dev", "--no-editable", "--reinstall", "--compile-bytecode"]
        subprocess.run([*sync, "--python", UV.with_name("python")], cwd=source, env=environment, check=True)
