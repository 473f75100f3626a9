"""What a lying server can do to a key query."""

from pqmatrix._core import CrossSigningKey


def replace_master_key(user_id):
    key = CrossSigningKey().public

    def replace(exchange):
        if user_id in exchange.response.get("master_keys", {}):
            exchange.response["master_keys"][user_id] = {
                "user_id": user_id,
                "usage": ["master"],
                "keys": {f"ed25519:{key}": key},
            }

    return replace
