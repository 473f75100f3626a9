"""The peak memory of sending and of saving a large encrypted file: the `pqmatrix` command beside a stock nio script."""

import filecmp
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import nio

from pqmatrix import Protection

from ..homeserver import Account, Homeserver
from .live import OURS, STOCK, Live, log_in, ok, run_live
from .measure import check
from .options import Options
from .report import Row, Table, Target
from .stock_files_probe import TOKEN_VARIABLE

_MB = 10**6
_ACTIONS = ("send", "save")


class _RoomyHomeserver(Homeserver):
    """A Synapse that takes uploads of a given size."""

    def __init__(self, upload_bytes: int, **options: Any) -> None:
        super().__init__(**options)
        self._upload_bytes = upload_bytes

    def config(self) -> dict[str, Any]:
        return super().config() | {"max_upload_size": self._upload_bytes}


class _Finished(NamedTuple):
    values: dict[str, float]
    output: str


def run(options: Options) -> list[Table]:
    return run_live(measure, options, partial(_RoomyHomeserver, options.file_bytes))


async def measure(live: Live, options: Options) -> list[Table]:
    runs = {}
    with TemporaryDirectory(prefix="pqmatrix-bench-") as folder:
        original = Path(folder, "large.bin")
        _write_random(original, options.file_bytes)
        for kind, transfer in ((STOCK, _with_stock_nio), (OURS, _with_command)):
            with TemporaryDirectory(dir=folder) as work:
                accounts = live.account(), live.account()
                room_id = await live.room(await live.client(kind), crowd=accounts)
                copy = Path(work, original.name)
                runs[kind] = await transfer(live.server.url, accounts, room_id, original, copy)
                check(copy.is_file() and filecmp.cmp(original, copy, shallow=False), f"{kind} saved another file")

    rows, targets = [], []
    for action, stock, ours in zip(_ACTIONS, runs[STOCK], runs[OURS], strict=True):
        labels: dict[str, str | int] = {"file bytes": options.file_bytes, "action": action}
        baseline = Row(labels | {"client": STOCK}, stock.values)
        rows += [baseline, Row(labels | {"client": OURS}, ours.values, baseline)]
        name = f"Memory to {action} a {options.file_bytes / _MB:,g} MB file"
        targets.append(Target(name, ours.values["peak_memory_bytes"] / _MB, 150, unit="MB"))
    notes = [f"{live.note} Each row is one run of a whole process, from its start to its exit."]
    return [Table("files", "Sending and saving an encrypted file", rows, notes, targets)]


async def _with_command(
    url: str, accounts: tuple[Account, Account], room_id: str, original: Path, copy: Path
) -> tuple[_Finished, _Finished]:
    # A home of its own keeps the command away from the user's profiles, settings and keyring.
    home = copy.parent / "home"
    home.mkdir()
    (home / "config.toml").write_text("keyring = false\n")

    def command(profile: str, *arguments: object, **variables: str) -> _Finished:
        return _run_module("pqmatrix", "--json", "--profile", profile, *arguments, PQMATRIX_HOME=str(home), **variables)

    for profile, account in zip(("sender", "reader"), accounts, strict=True):
        command(profile, "login", account.user_id, "--server", url, "--token", PQMATRIX_TOKEN=account.access_token)
    sent = command("sender", "send", room_id, "--file", original)
    saved = command("reader", "listen", "--once", "--save-files", copy.parent)
    for finished in (sent, saved):
        labels = [json.loads(line).get("protection") for line in finished.output.splitlines()]
        check(labels == [Protection.POST_QUANTUM.value], f"the file is not post-quantum: {finished.output.strip()}")
    return sent, saved


async def _with_stock_nio(
    url: str, accounts: tuple[Account, Account], room_id: str, original: Path, copy: Path
) -> tuple[_Finished, _Finished]:
    store = copy.parent
    for account in accounts:
        client = log_in(nio.AsyncClient, url, account, store)
        try:
            ok(await client.keys_upload())
        finally:
            await client.close()

    def script(action: str, account: Account, path: Path) -> _Finished:
        arguments = action, url, store, account.user_id, account.device_id, room_id, path
        return _run_module(f"{__package__}.stock_files_probe", *arguments, **{TOKEN_VARIABLE: account.access_token})

    return script("send", accounts[0], original), script("save", accounts[1], copy)


def _run_module(module: str, *arguments: object, **variables: str) -> _Finished:
    """Run `python -m module` in a new process, with these variables added to its environment."""
    with TemporaryDirectory(prefix="pqmatrix-bench-") as folder:
        report = Path(folder, "peak")
        probe = [sys.executable, "-m", f"{__package__}.peak_probe", str(report)]
        start = time.perf_counter()
        result = subprocess.run(
            [*probe, sys.executable, "-m", module, *map(str, arguments)],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        elapsed = time.perf_counter() - start
        check(result.returncode == 0, f"{module} failed with status {result.returncode}: {result.stderr.strip()}")
        return _Finished({"peak_memory_bytes": int(report.read_text()), "time_ms": elapsed * 1000}, result.stdout)


def _write_random(path: Path, size: int) -> None:
    with path.open("wb") as file:
        for start in range(0, size, _MB):
            file.write(os.urandom(min(_MB, size - start)))
