"""The package's one logger. It is never given a secret."""

import logging

logger = logging.getLogger("pqmatrix")
