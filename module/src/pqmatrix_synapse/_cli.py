"""The `pqmatrix-synapse` command. It works on the database directly, so Synapse need not be running."""

import argparse
import json
import os
import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from ._homeserver_config import MODULE, HomeserverConfig, SetupError
from ._migrate import TABLES, SchemaError, check_current, migrate, version_of
from ._probe import probe
from ._routes import PREFIX
from ._status import status
from ._transfer import TransferError, export_tables, import_tables

_MAX_MESSAGE = 1000


def _status(config: HomeserverConfig, options: argparse.Namespace) -> None:
    with config.transaction(snapshot=True) as txn:
        check_current(txn)
        report = status(txn)
    if options.json:
        print(json.dumps(report, indent=2))
        return
    for name, value in report["figures"].items():
        print(f"{name.replace('_', ' '):22}{value:>15,}")
    for kind, meaning in (("starved", "no one-time keys left"), ("stale", "no new keys for 7 days")):
        if report[kind]:
            print(f"\n{kind.capitalize()} ({meaning}), longest silent first:")
        for device in report[kind]:
            last = datetime.fromtimestamp(device["updated_ts"] / 1000, UTC)
            print(f"  {last:%Y-%m-%d}  {device['user_id']!a} {device['device_id']!a}")


def _check(config: HomeserverConfig, options: argparse.Namespace) -> None:
    module = config.module()
    if module is None:
        raise SetupError(f"`modules` does not list {MODULE}")
    print("The module's config is valid.")
    with config.transaction(snapshot=True) as txn:
        print(f"The tables are current, at version {check_current(txn)}.")
    url = options.url or config.client_url()
    if not url:
        raise SetupError("The config has no public_baseurl; give --url to check that clients reach the module")
    status_code, answer = probe(f"{url.rstrip('/')}{PREFIX}/capabilities")
    if status_code != 200 or answer.features is None:
        raise SetupError(
            f"{url} answers {status_code} without the module. Restart Synapse, and have the proxy forward {PREFIX}/"
        )
    print(f"Clients reach the module at {url}.")
    if module.federation and "federation" not in answer.features:
        raise SetupError("Federation is on in the config but off in Synapse. Restart it, or see its log for the cause")
    if options.federation_url:
        if not module.federation:
            raise SetupError("The module's `federation` setting is off")
        status_code, answer = probe(f"{options.federation_url.rstrip('/')}{PREFIX}/federation/keys/rotating", b"{}")
        # An unsigned request that gets as far as being refused has reached the module.
        if status_code not in (401, 403) or answer.errcode is None:
            raise SetupError(
                f"{options.federation_url} answers {status_code}. Have that proxy forward {PREFIX}/federation/"
            )
        print(f"Other servers reach the module at {options.federation_url}.")


def _migrate(config: HomeserverConfig, _: argparse.Namespace) -> None:
    with config.transaction() as txn:
        version = migrate(txn)
    print(f"The tables are at version {version}.")


def _export(config: HomeserverConfig, options: argparse.Namespace) -> None:
    with config.transaction(snapshot=True) as txn:
        check_current(txn)
        with open(options.file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            counts = export_tables(txn, file)
    _print_counts("Exported", counts)


def _import(config: HomeserverConfig, options: argparse.Namespace) -> None:
    with options.file.open("rb") as file, config.transaction() as txn:
        counts = import_tables(txn, file)
    _print_counts("Imported", counts)


def _print_counts(verb: str, counts: Counter[str]) -> None:
    print(verb, ", ".join(f"{counts[table]:,} rows of {table}" for table in TABLES))


def _purge(config: HomeserverConfig, options: argparse.Namespace) -> None:
    if config.module():
        raise SetupError("The config still loads the module. Remove it and restart Synapse first")
    with config.transaction() as txn:
        if not version_of(txn):
            print("There are no pqmatrix tables.")
            return
        check_current(txn)
        if not options.yes:
            figures = status(txn)["figures"]
            raise SetupError(
                f"This drops the module's tables, with {figures['ciphertexts']:,} ciphertexts not yet fetched and "
                f"{figures['vaults']:,} vaults, which may hold their users' only copy of old room keys. Add --yes"
            )
        for table in (*TABLES, "pqmatrix_schema"):
            txn.run(f"DROP TABLE {table}")
    print("The module's tables are gone.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pqmatrix-synapse", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: object, text: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=text, description=text)
        subparser.add_argument(
            "-c",
            "--config-path",
            action="append",
            type=Path,
            metavar="PATH",
            help="as for Synapse; default: homeserver.yaml",
        )
        subparser.set_defaults(run=run)
        return subparser

    command("status", _status, "adoption, storage, and starved and stale devices").add_argument(
        "--json", action="store_true"
    )
    check = command("check", _check, "check the config, the tables, and that the module can be reached")
    check.add_argument("--url", help="where clients reach the server; default: public_baseurl")
    check.add_argument("--federation-url", help="where other servers reach it")
    command("migrate", _migrate, "update the tables now, and not at the next start")
    command("export", _export, "write the tables to a new file").add_argument("file", type=Path)
    command("import", _import, "read an export into empty tables").add_argument("file", type=Path)
    command("purge", _purge, "drop the tables, to uninstall").add_argument("--yes", action="store_true")
    return parser


def main(arguments: list[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    try:
        options.run(HomeserverConfig(options.config_path or [Path("homeserver.yaml")]), options)
    except (SetupError, SchemaError, TransferError, OSError) as error:
        # Libraries' messages can have several lines, and can quote the input at any length.
        sys.exit(f"pqmatrix-synapse: {' '.join(str(error)[:_MAX_MESSAGE].split())}")
