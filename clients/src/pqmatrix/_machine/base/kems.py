"""Which KEMs this process can run: the core's own, and those that liboqs adds."""

from ... import _core, _oqs
from ..._types import ML_KEMS, SUITES

STRONGEST = SUITES["ML-KEM-1024"]
_FROM_LIBOQS = {suite: name for name, suite in SUITES.items() if name not in ML_KEMS}

_core.set_kem_provider(_oqs)


def is_available(suite: int) -> bool:
    return suite not in _FROM_LIBOQS or _oqs.is_available(_FROM_LIBOQS[suite])


def for_requests(own_suite: int) -> int:
    """The strongest, so that no room's floor stands in the way of an answer, but never another family's."""
    return own_suite if own_suite in _FROM_LIBOQS else STRONGEST
