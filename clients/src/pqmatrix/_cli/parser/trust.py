"""The commands for verification and cross-signing."""

from .building import USER, Commands, add_command, add_secret, positive


def add(commands: Commands) -> None:
    more = "One side names the other, who runs `pqmatrix verify` alone or uses another client. Both compare emoji."
    verify = add_command(commands, "verify", "verify:verify", "verify a person or a device, by emoji or digits", more)
    verify.add_argument("user", nargs="?", help=f"{USER}; without one, wait for a request")
    verify.add_argument("device", nargs="?", help="its id, to verify that device and not the person")
    method = verify.add_mutually_exclusive_group()
    method.add_argument(
        "--fingerprint", nargs="+", metavar="DIGITS", help="what `pqmatrix fingerprint [--person]` shows its owner"
    )
    method.add_argument("--block", action="store_true", help="give this device no more keys, until it is verified")
    method.add_argument("--accept", action="store_true", help="accept a person's changed identity without verifying it")
    verify.add_argument("--timeout", type=positive, default=300, metavar="SECONDS", help="for each step (default: 300)")
    own = add_command(commands, "fingerprint", "devices:fingerprint", "show this device's post-quantum fingerprint")
    own.add_argument("--person", action="store_true", help="show yours as a person, which covers all signed devices")
    devices = add_command(commands, "devices", "devices:devices", "list devices and people, with their trust")
    devices.add_argument("user", nargs="?", help=USER)
    more = "The account's cross-signing keys are made if there are none. Otherwise its recovery key is asked for."
    sign = add_command(
        commands, "cross-sign", "cross_sign:cross_sign", "sign this device, so that Element trusts it", more
    )
    change = sign.add_mutually_exclusive_group()
    change.add_argument("--renew", action="store_true", help="make a new self-signing key, to mend a void signature")
    change.add_argument("--replace", action="store_true", help="make new keys; everyone must then verify you again")
    add_secret(sign, "--secret-file", "the account's recovery key", "PQMATRIX_RECOVERY_KEY")
    add_secret(sign, "--password-file", "the password for --renew or --replace", "PQMATRIX_PASSWORD")
