"""How a study reports its progress."""


class Monitor:
    """Hears how a study is going, and can cut its search short."""

    shows_formulas = False  # printing the best formula takes time, so it is done on request
    stop_requested = False

    def interrupt(self) -> None:
        """Called on Ctrl-C."""
        self.stop_requested = True

    def report(self, stage: str, done: int, total: int, best: str = "") -> None:
        pass

    def notice(self, text: str) -> None:
        """News of the sites or the checkpoint, which is no part of the result."""

    def count_bytes(self, to_sites: int, from_sites: int) -> None:
        pass


class Silent(Monitor):
    """Reports nothing, and stops a search when another monitor does."""

    def __init__(self, leader: Monitor) -> None:
        self._leader = leader

    @property
    def stop_requested(self) -> bool:  # type: ignore[override]
        return self._leader.stop_requested
