"""The commands for logging in and out."""

from .building import Commands, add_command, add_secret


def add(commands: Commands) -> None:
    login = add_command(commands, "login", "login:login", "log in, as a new device", "Also renews an expired login.")
    login.add_argument("user", nargs="?", help="@alice:example.org, or alice with --server")
    login.add_argument("--server", help="the homeserver's URL, or a domain to look it up at (default: the user's)")
    login.add_argument("--device-name", default="pqmatrix", metavar="NAME", help="what others see this device as")
    method = login.add_mutually_exclusive_group()
    method.add_argument("--token", action="store_true", help="use the access token of a device that has no keys yet")
    method.add_argument("--login-token", action="store_true", help="use a one-time token from single sign-on")
    add_secret(login, "--secret-file", "the password or token", "PQMATRIX_PASSWORD or PQMATRIX_TOKEN")
    logout = add_command(commands, "logout", "logout:logout", "back up to the vault, log out, and delete local secrets")
    logout.add_argument("--force", action="store_true", help="even if keys would be lost or the server is not told")
    add_command(commands, "profiles", "login:profiles", "list the logins on this machine")
