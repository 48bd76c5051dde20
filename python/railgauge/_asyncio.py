"""Awaiting transfers and collectives. No thread is started, and the native threads never take the GIL."""

import asyncio
import itertools
import weakref
from collections.abc import Generator
from typing import Any

from ._native import Transfer, Work, _Notifier


class _Waiters:
    """The futures of one event loop, which one descriptor wakes."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.notifier = _Notifier()
        self.tokens = itertools.count()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.notifier.fileno(), self.wake)

    def wake(self) -> None:
        for token in self.notifier.take():
            future = self.futures.get(token)
            if future is not None and not future.done():
                future.set_result(None)


_of_loops: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters] = weakref.WeakKeyDictionary()


def _watch(operation: Transfer | Work) -> asyncio.Future[None] | None:
    """Returns a future that is done when the operation has ended, unless it has already."""
    loop = asyncio.get_running_loop()
    if loop not in _of_loops:
        _of_loops[loop] = _Waiters(loop)
    waiters = _of_loops[loop]
    token = next(waiters.tokens)
    if operation._poll(waiters.notifier, token):
        return None
    future = waiters.futures[token] = loop.create_future()
    future.add_done_callback(lambda _: waiters.futures.pop(token))
    return future


async def _wait(operation: Transfer | Work) -> None:
    if future := _watch(operation):
        try:
            await future
        except asyncio.CancelledError:
            # Whoever gives up on a transfer will use its pages again.
            if isinstance(operation, Transfer):
                operation.cancel()
            raise
    operation.wait()


def wait(operation: Transfer | Work) -> Generator[Any, None, None]:
    return _wait(operation).__await__()


def step(transfer: Transfer) -> object:
    """One step of a task whose coroutine is the transfer itself. It returns what the task is to wait for."""
    if future := _watch(transfer):
        return next(future.__await__())
    transfer.wait()
    raise StopIteration
