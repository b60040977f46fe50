"""Tells the user of a choice made for them."""

import logging
from functools import lru_cache


@lru_cache
def notify(message: str) -> None:
    """Log a warning once, though a file may be read several times."""
    logging.getLogger(__package__).warning(message)
