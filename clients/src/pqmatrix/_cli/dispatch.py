"""Runs the chosen command, and turns its outcome into an exit code."""

import asyncio
import logging
import os
import pkgutil
import sys
from argparse import Namespace

from .._session.errors import Failure, as_failures
from .config import load_config
from .exit_codes import Exit
from .invocation import Invocation
from .output import Output, note, suggested_profile
from .parser import default_profile
from .profiles import Profile
from .run import prepare_target, run_bot


def dispatch(arguments: Namespace) -> int:
    suggested_profile.set(None)
    try:
        config = load_config()
        if arguments.command != "run":
            # Without a handler, the libraries' warnings would bury our one line.
            handler = logging.StreamHandler() if arguments.verbose else logging.NullHandler()
            # nio's complaints about an event quote its decrypted content.
            logging.getLogger("nio.events").setLevel(logging.CRITICAL)
            logging.basicConfig(level=logging.INFO, handlers=[handler])
            call = Invocation(arguments, config, Profile(arguments.profile), Output(as_json=arguments.json))
            if call.profile.name != default_profile().lower():
                suggested_profile.set(call.profile.name)
            command = pkgutil.resolve_name(f"{__package__}.commands.{arguments.handler}")
            with as_failures():
                asyncio.run(command(call))
            return Exit.OK
        prepare_target(arguments.target, is_module=arguments.module)
    except Failure as failure:
        note(str(failure))
        return Exit.of(failure.cause)
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.FAILED
    # Outside the handlers above: a bot's errors are its own.
    run_bot(arguments.target, config.settings, is_module=arguments.module)
    return Exit.OK
