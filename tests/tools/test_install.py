"""The committed tree, installed with pip outside the checkout as the README says."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = [pytest.mark.install, pytest.mark.timeout(1800)]
ROOT = Path(__file__).parents[2]
PACKAGES = ("module", "clients", "loadtest")


def run(*command, cwd):
    # Sharing the target folder saves compiling AWS-LC again.
    environment = {**os.environ, "CARGO_TARGET_DIR": str(ROOT / "clients/target/install")}
    done = subprocess.run([str(part) for part in command], cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install_and_run_demo(folder, *requirements):
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    run(folder / "env/bin/pip", "install", "--no-compile", *requirements, cwd=folder)
    assert run(folder / "env/bin/pqmatrix-loadtest", "demo", cwd=folder).count("reads [post-quantum]") == 8


def test_from_wheels_built_through_sdists(tmp_path):
    run("git", "clone", ROOT, "source", cwd=tmp_path)
    for package in PACKAGES:
        run(
            ROOT / ".tools/bin/uv",
            "build",
            f"source/{package}",
            "--python",
            sys.executable,
            "-o",
            tmp_path / "dist",
            cwd=tmp_path,
        )
    [module] = (tmp_path / "dist").glob("pqmatrix_synapse-*-py3-none-any.whl")
    with zipfile.ZipFile(module) as wheel:
        shipped = {name: wheel.read(name) for name in wheel.namelist() if name.endswith(".sql")}
    source = tmp_path / "source"
    assert shipped == {
        f"pqmatrix_synapse/{p.relative_to(source)}": p.read_bytes() for p in source.glob("migrations/*/*.sql")
    }
    assert len(shipped) >= 2
    assert list((tmp_path / "dist").glob("pqmatrix-*-abi3-*.whl"))
    run("rm", "-rf", source, cwd=tmp_path)
    install_and_run_demo(tmp_path, *(tmp_path / "dist").glob("*.whl"))


def test_from_git(tmp_path):
    install_and_run_demo(tmp_path, *(f"git+{ROOT.as_uri()}#subdirectory={package}" for package in PACKAGES))
