"""The commands for logging in and out."""

from .building import Commands, add_command, add_secret, positive


def add(commands: Commands) -> None:
    more = "Also renews an expired login. On a server that takes no passwords, it signs in through a browser."
    login = add_command(commands, "login", "login:login", "log in, as a new device", more)
    login.add_argument("user", nargs="?", help="@alice:example.org, or alice with --server")
    login.add_argument("--server", help="the homeserver's URL, or a domain to look it up at (default: the user's)")
    login.add_argument("--device-name", default="pqmatrix", metavar="NAME", help="what others see this device as")
    method = login.add_mutually_exclusive_group()
    method.add_argument("--token", action="store_true", help="use the access token of a device that has no keys yet")
    method.add_argument("--login-token", action="store_true", help="use a one-time token from single sign-on")
    method.add_argument("--sso", action="store_true", help="sign in through the browser, by OAuth or single sign-on")
    method.add_argument("--device-code", action="store_true", help="sign in by OAuth, in a browser on another machine")
    login.add_argument("--idp", metavar="NAME", help="sign in through the browser, at this identity provider")
    login.add_argument(
        "--timeout", type=positive, default=600, metavar="SECONDS", help="how long to wait for a browser (default: 600)"
    )
    login.add_argument("--refresh", action="store_true", help="ask for short-lived tokens, as a browser login does")
    add_secret(login, "--secret-file", "the password or token", "PQMATRIX_PASSWORD or PQMATRIX_TOKEN")
    logout = add_command(commands, "logout", "logout:logout", "back up to the vault, log out, and delete local secrets")
    logout.add_argument("--force", action="store_true", help="even if keys would be lost or the server is not told")
    add_command(commands, "profiles", "login:profiles", "list the logins on this machine")
