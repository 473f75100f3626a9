"""What every command is given."""

from argparse import Namespace
from dataclasses import dataclass

from .config import Config
from .output import Output
from .profiles import Profile


@dataclass(frozen=True)
class Invocation:
    arguments: Namespace
    config: Config
    profile: Profile
    out: Output

    @property
    def verified_only(self) -> bool:
        return self.config.verified_only or getattr(self.arguments, "verified_only", False)
