"""The commands for checking a set-up, and running bots."""

import argparse

from .building import (
    Commands,
    add_command,
)


def add(commands: Commands) -> None:
    doctor = add_command(commands, "doctor", "doctor:doctor", "check the server and this device, and suggest remedies")
    doctor.add_argument("--server", help="check this homeserver alone, without a login")
    doctor.add_argument("--openssl", default="openssl", metavar="PROGRAM", help="OpenSSL 3.5 or later, to check TLS")
    run = commands.add_parser(
        "run",
        help="run a matrix-nio bot, unmodified, post-quantum",
        description="Run a matrix-nio bot, unmodified, post-quantum. It keeps its own login and exit code.",
        usage="pqmatrix run script.py [argument ...]\n       pqmatrix run -m module [argument ...]",
        allow_abbrev=False,
    )
    run.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m does")
    run.add_argument("target", nargs=argparse.REMAINDER, help="the script or module, and its arguments")
