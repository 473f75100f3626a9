"""Tells a server that is down from one that refuses."""


def outage(status: int | None) -> str | None:
    """Words that follow "the server", if this HTTP status means that it is down. 0 stands for no answer at all."""
    if status == 0:
        return "does not answer"
    return f"is down (status {status})" if status in (502, 503, 504) else None
