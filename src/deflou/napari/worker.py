"""Run a restoration beside the window, with its progress, until it is cancelled."""

from collections.abc import Callable
from threading import Event, Thread

from qtpy.QtCore import QObject, Signal

from deflou.core.errors import InputError
from deflou.core.progress import reporting
from deflou.napari.layers import Restored


class _Cancelled(Exception):
    pass


class Worker(QObject):
    """Its signals arrive in the window's thread. `ended` brings the result, or a sentence."""

    progressed = Signal(str, int, int)
    ended = Signal(object)

    def __init__(self, work: Callable[[], Restored]) -> None:
        super().__init__()
        self._work, self._stop = work, Event()

    def start(self) -> None:
        """Start the work, in a thread that does not keep napari from closing."""
        Thread(target=self._run, daemon=True).start()

    def cancel(self) -> None:
        """Stop at the next step of the work."""
        self._stop.set()

    def _run(self) -> None:
        outcome: Restored | str = "It failed; napari's messages have the cause."
        try:
            with reporting(self._listen):
                outcome = self._work()
        except (InputError, MemoryError, _Cancelled) as error:
            outcome = str(error) or "There is not enough memory."
        finally:
            self.ended.emit("Cancelled." if self._stop.is_set() else outcome)

    def _listen(self, label: str, done: int, total: int) -> None:
        if done == total:  # a loop says this as it is left, for whatever reason
            return
        if self._stop.is_set():
            raise _Cancelled
        self.progressed.emit(label, done, total)
