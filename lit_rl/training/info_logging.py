"""Shows lit_rl's INFO messages by default. Unless configured, `logging` shows only warnings and errors."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

log = logging.getLogger("lit_rl")


@contextmanager
def show_info_messages() -> Iterator[None]:
    """Has no effect if the user has set the level of the `lit_rl` logger, or changed the root's."""
    with ExitStack() as stack:
        if log.level == logging.NOTSET and logging.root.level == logging.WARNING:
            stack.callback(log.setLevel, logging.NOTSET)
            log.setLevel(logging.INFO)
            stack.callback(log.removeHandler, handler := _FallbackHandler())
            log.addHandler(handler)
        yield


class _FallbackHandler(logging.Handler):
    """Writes to stderr if there is no other handler, like `logging.lastResort` but at any level."""

    def emit(self, record: logging.LogRecord) -> None:
        has_other_handlers = log.handlers != [self] or (log.propagate and logging.root.handlers)
        if not has_other_handlers and logging.lastResort is not None:
            logging.lastResort.handle(record)
