"""Keeps our keys published on both routes."""

from ..base.flows import Flow, RequestFailed
from ..base.wire import KeyKind
from ..context import Context
from ..homeserver.module_api import ModuleApi
from .ours import OwnPrekey, Prekeys
from .publish_attestation import AttestationPublisher
from .publish_module import ModulePublisher
from .publish_stock import StockPublisher


class Publisher:
    def __init__(self, context: Context, prekeys: Prekeys, module: ModuleApi) -> None:
        self._context = context
        self._prekeys = prekeys
        self._module = module
        self.stock = StockPublisher(context, prekeys, module)
        self._in_module = ModulePublisher(context, prekeys, module)
        self._attestation = AttestationPublisher(context)

    @property
    def is_due(self) -> bool:
        return not self._context.is_backing_off("publish") and (
            self._module.is_check_due
            or self._prekeys.is_rotation_due
            or self.stock.is_due
            or self._in_module.is_due
            or self._attestation.is_due
        )

    def note_handshake(self, user_id: str, prekey: OwnPrekey) -> None:
        """Handshakes are how we learn the demand for one-time keys."""
        if prekey.kind == KeyKind.ROTATING:
            (self._in_module if self._module.serves(user_id) else self.stock).note_last_resort()
            self._in_module.recount()
        elif prekey.serial is not None:
            self._in_module.note_key_used()

    def publish(self) -> Flow[None]:
        """Work that is left over afterwards, for whatever reason, backs off like a failure."""
        self._context.record_attempt("publish", failed=True)
        if self._module.is_check_due:
            yield from self._module.discover()
            self._in_module.recount()
        self._prekeys.rotate_if_due()
        # The module may find that all keys must be replaced, which takes a second round.
        try:
            for _ in range(2):
                if self.stock.is_due:
                    yield from self.stock.publish()
                if self._in_module.is_due:
                    yield from self._in_module.publish()
        except RequestFailed:
            # A failing module must not keep the keys of the stock route from being attested.
            yield from self._attest()
            raise
        if self.stock.has_rotating_key and (self._in_module.has_rotating_key or not self._module.is_present):
            self._prekeys.retire_old_rotating()
        yield from self._attest()
        if not (self.stock.is_due or self._in_module.is_due):
            self._context.record_attempt("publish", failed=False)

    def replace_keys(self) -> Flow[None]:
        self._prekeys.replace_all()
        yield from self._module.discover()
        yield from self.publish()

    def _attest(self) -> Flow[None]:
        if self.stock.has_rotating_key and self._attestation.is_due:
            yield from self._attestation.publish()
