"""Writes a new server's secrets: `init.py SERVER_NAME SECRETS_FOLDER`, run in the data folder."""

import base64
import json
import os
import secrets
import sys
from pathlib import Path


def write_once(path: Path, text: str) -> str:
    if not path.exists():
        (partial := path.with_suffix(".new")).write_text(text)
        partial.replace(path)
    return path.read_text()


def main(server_name: str, secrets_folder: str) -> None:
    os.umask(0o077)
    password = write_once(Path(secrets_folder, "postgres_password"), secrets.token_hex(32))
    # The postgres image reads it again as its own user. Only that container shares the volume.
    Path(secrets_folder, "postgres_password").chmod(0o644)
    seed = base64.b64encode(secrets.token_bytes(32)).decode().rstrip("=")
    write_once(Path("signing.key"), f"ed25519 a_{secrets.token_hex(2)} {seed}\n")
    site = {
        "server_name": server_name,
        "public_baseurl": f"https://{server_name}/",
        # The host comes from PGHOST.
        "database": {"name": "psycopg2", "args": {"user": "synapse", "password": password, "dbname": "synapse"}},
        **{
            name: secrets.token_hex(32) for name in ("macaroon_secret_key", "form_secret", "registration_shared_secret")
        },
    }
    # JSON is YAML.
    if f'"{server_name}"' not in write_once(Path("site.yaml"), json.dumps(site, indent=2)):
        sys.exit(f"site.yaml belongs to another server name than {server_name}, and a server cannot be renamed")


if __name__ == "__main__":
    main(*sys.argv[1:])
