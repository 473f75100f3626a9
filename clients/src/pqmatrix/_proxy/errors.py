"""The errors that a client gets."""

from typing import Any


class MatrixError(Exception):
    def __init__(self, status: int, errcode: str, sentence: str, **fields: Any) -> None:
        super().__init__(sentence)
        self.status = status
        self.body = {"errcode": errcode, "error": sentence, **fields}


class Refusal(MatrixError):
    """The proxy's own, as opposed to the server's."""


def refused(sentence: str) -> Refusal:
    return Refusal(403, "M_FORBIDDEN", sentence)


def not_found(sentence: str = "Not found") -> MatrixError:
    return MatrixError(404, "M_NOT_FOUND", sentence)


def unrecognized(status: int = 404) -> MatrixError:
    return MatrixError(status, "M_UNRECOGNIZED", "The pqmatrix proxy does not offer this endpoint")


def bad_json(sentence: str) -> MatrixError:
    return MatrixError(400, "M_BAD_JSON", sentence)


def bad_answer(cause: str) -> MatrixError:
    return MatrixError(502, "M_UNKNOWN", f"The homeserver's answer {cause}")


def unavailable(cause: str) -> MatrixError:
    """Never a token error, at which Element would wipe its store."""
    return MatrixError(503, "M_UNKNOWN", f"The pqmatrix proxy cannot work now. {cause}")
