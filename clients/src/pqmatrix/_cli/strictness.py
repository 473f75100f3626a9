"""Makes `--verified-only` hold where the client would not stop for an unverified device."""

from dataclasses import replace

from .invocation import Invocation


def minding_verified_only(call: Invocation) -> Invocation:
    """Under `trust="cross-signed"`, and for shared history, the client gives keys to any signed device without asking.

    Only the setting `trust="verified"` rules that out, also for a device that is served later.
    """
    is_unasked = call.config.settings.trust == "cross-signed" or getattr(call.arguments, "share_history", False)
    return replace(call, config=call.config.trusting_only_verified()) if call.verified_only and is_unasked else call
