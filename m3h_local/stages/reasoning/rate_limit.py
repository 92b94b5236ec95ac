"""Waits out a server's rate limit, for all of a command's requests together."""

import time
from collections.abc import Callable
from threading import Event, Lock
from typing import TypeVar

from m3h_local.errors import M3HError
from m3h_local.notices import log

Response = TypeVar("Response")
# Limits by the minute pass well within this many seconds; one by the day is not worth waiting for.
PATIENCE = 600
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 60


class RateLimited(Exception):
    def __init__(self, said: str, seconds: float | None) -> None:
        super().__init__(said)
        # How long the server asks us to wait, if it says.
        self.seconds = seconds


class RateLimit:
    """Refused requests count against the limit too, so while one waits, no other is sent."""

    def __init__(self) -> None:
        self._turn, self._cancelled, self._is_announced = Lock(), Event(), False
        self._stop = M3HError("The command has stopped.")

    def within(self, request: Callable[[], Response]) -> Response:
        with self._turn:
            self._pause(0)
        try:
            return request()
        except RateLimited as refusal:
            return self._in_turn(request, refusal, time.monotonic())

    def close(self) -> None:
        """Requests that are waiting give up."""
        self._cancelled.set()

    def _in_turn(self, request: Callable[[], Response], refusal: RateLimited, refused_at: float) -> Response:
        with self._turn:
            if not self._is_announced:
                log.warning("The teacher limits the rate of requests, so the command slows to that rate.")
                self._is_announced = True
            waited, least = 0.0, FIRST_PAUSE
            pause = refusal.seconds or least
            while waited + pause <= PATIENCE:
                self._pause(refused_at + pause - time.monotonic())
                try:
                    return request()
                except RateLimited as again:
                    waited, least = waited + pause, min(2 * least, LONGEST_PAUSE)
                    refusal, refused_at, pause = again, time.monotonic(), max(again.seconds or 0, least)
            self._stop = M3HError(
                f"The teacher's rate limit does not lift within {PATIENCE / 60:g} minutes ({refusal}). "
                "Repeat the command later; the replies so far are cached."
            )
            self.close()
            raise self._stop

    def _pause(self, seconds: float) -> None:
        if self._cancelled.wait(max(0, seconds)):
            raise self._stop
