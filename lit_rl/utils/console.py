"""Progress output: updated in place in a terminal or notebook, and printed line by line when piped."""

from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, Self

from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text


class StatusConsole:
    def __init__(self) -> None:
        self._console = Console()
        self.is_live = self._console.is_interactive or self._console.is_jupyter
        self._live = Live(console=self._console, auto_refresh=False)
        self._cell_output: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def show(self, text: str, renderable: RenderableType | None = None) -> None:
        """Replaces the previous status. A terminal shows `renderable`, if given, instead of `text`."""
        if self._console.is_jupyter:  # Rich would need ipywidgets here
            from IPython.display import DisplayHandle

            handle = self._cell_output or DisplayHandle()
            (handle.update if self._cell_output else handle.display)({"text/plain": text}, raw=True)
            self._cell_output = handle
        elif self.is_live:
            self._live.start()
            self._live.update(renderable or Text(text), refresh=True)
        else:
            self.print_line(text)

    def show_spinner(self, text: str) -> AbstractContextManager[Any]:
        """Does nothing outside a terminal."""
        return self._console.status(text) if self.is_live and not self._console.is_jupyter else nullcontext()

    def print_line(self, line: str) -> None:
        """Prints a line that status updates do not overwrite."""
        encoding = self._console.encoding  # on Windows, a pipe may be unable to encode a path
        with suppress(OSError):  # the log's disk may be full, and Ctrl-C kills `tee` before this process
            print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)

    def close(self) -> None:
        self._live.stop()
        self._cell_output = None
