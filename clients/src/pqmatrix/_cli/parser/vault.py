"""The commands for the vault."""

from .building import Commands, add_command, add_group, add_secret


def add(commands: Commands) -> None:
    actions = add_group(commands, "vault", "vault:status", "back up room keys on the server, and restore them")
    add_command(actions, "status", "vault:status", "show whether there is a vault, and whether this device uses it")
    create = add_command(actions, "create", "vault:create", "create the vault, and show its recovery key once")
    restore = add_command(
        actions, "restore", "vault:restore", "take all keys from the vault, and back up to it from now"
    )
    add_command(actions, "backup", "vault:back_up", "upload waiting keys now")
    change = add_command(actions, "passphrase", "vault:change_passphrase", "change or remove the vault's passphrase")
    for parser in (restore, change):
        add_secret(parser, "--secret-file", "the passphrase or recovery key", "PQMATRIX_VAULT_SECRET")
    for parser in (create, change):
        add_secret(parser, "--passphrase-file", "the new passphrase", "PQMATRIX_NEW_PASSPHRASE")
        parser.add_argument("--no-passphrase", action="store_true", help="let only the recovery key open the vault")
    delete = add_command(actions, "delete", "vault:delete", "delete the vault; devices keep their own keys")
    delete.add_argument("--yes", action="store_true", help="do not ask")
