"""The service files start a command that exists, and keep its password out of their logs."""

import plistlib
import re
import shlex
from pathlib import Path

from pqmatrix._cli.parser import parse

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_both_start_the_proxy_quietly():
    unit = (DEPLOY / "pqmatrix-proxy.service").read_text()
    agent = plistlib.loads((DEPLOY / "org.pqmatrix.proxy.plist").read_bytes())
    for program, *arguments in (shlex.split(re.search("^ExecStart=(.*)", unit, re.M)[1]), agent["ProgramArguments"]):
        parsed = parse(arguments)
        assert (Path(program).name, parsed.handler, parsed.quiet) == ("pqmatrix", "proxy:serve", True)
