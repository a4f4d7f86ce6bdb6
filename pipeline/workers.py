"""Starts the worker processes of an external source, talks to them, and stops them."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections import deque
from dataclasses import dataclass
from multiprocessing.util import Finalize
from typing import Any

import cloudpickle

from headrace.pipeline.interrupts import INTERRUPTS, WorkerDied
from headrace.pipeline.serving import Reply, Setup, Slot, Task, Unfit, serve

# multiprocessing's own spawn would run the user's script again, and leave a tracker process behind.
_SPAWNED = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
from multiprocessing.connection import Connection
parent, pipe, *slots = map(int, sys.argv[1:])
connection = Connection(pipe)
sys.path, sys.argv = connection.recv()
setup = connection.recv_bytes()
from headrace.pipeline.serving import serve
serve(setup, connection, slots, parent)
"""


@dataclass
class Ticket:
    worker: "_Worker"
    slot: Slot  # It holds the reply's data until the worker has had as many more tasks as it has slots.
    reply: Reply | None = None


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("headrace")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class _Worker:
    def __init__(self, setup: Setup, slots: int, forks: bool) -> None:
        self.slots = deque(Slot(_nameless_file()) for _ in range(slots))
        self.tickets: deque[Ticket] = deque()  # not yet answered
        self.connection, theirs = multiprocessing.Pipe()
        descriptors = [slot.descriptor for slot in self.slots]
        self.process: Any
        with theirs:
            if forks:  # Not as a daemon, which could not start processes of its own, as a DataLoader does.
                arguments = (setup, theirs, descriptors, os.getpid())
                self.process = multiprocessing.get_context("fork").Process(target=serve, args=arguments, daemon=False)
                self.process.start()
            else:
                shared = [theirs.fileno(), *descriptors]
                command = [sys.executable, "-P", "-c", _SPAWNED, *map(str, [os.getpid(), *shared])]
                self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=shared)

    def status(self, wait: float | None = 0) -> int | None:
        """Its exit status, once it has ended."""
        if isinstance(self.process, subprocess.Popen):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(wait)
            return self.process.returncode
        self.process.join(wait)
        return self.process.exitcode


def _stop(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.process.kill()  # It holds nothing that needs tidying, and may be deep in the user's code.
    while workers:
        (worker := workers.pop()).status(None)
        worker.tickets.clear()
        worker.connection.close()
        for slot in worker.slots:
            slot.close()


class Pool:
    """Workers that get tasks in turn. They are stopped when it is closed or dropped, or at exit."""

    def __init__(self, setup: Setup, count: int, slots: int, forks: bool) -> None:
        forks &= hasattr(os, "fork") and not multiprocessing.current_process().daemon
        try:
            pickled = b"" if forks else cloudpickle.dumps(setup)
        except Exception as error:
            raise Unfit(f"it cannot be pickled for a spawned worker: {error}") from None
        self.owner, self._turn = os.getpid(), 0
        self.is_torn = False  # whether an interrupt came amid a message, so that replies may not match their tickets
        self._fault = "the workers were stopped"
        self._workers: list[_Worker] = []
        # Unlike weakref's, this runs before multiprocessing waits for its children at exit, and never in a child.
        self.close = Finalize(self, _stop, (self._workers,), exitpriority=10)
        self._workers.extend(_Worker(setup, slots, forks) for _ in range(count))
        for worker in [] if forks else self._workers:
            with contextlib.suppress(ConnectionError):  # `wait` reports a death.
                worker.connection.send((sys.path, sys.argv))
                worker.connection.send_bytes(pickled)

    def submit(self, task: Task) -> Ticket:
        self._check()
        worker, self._turn = self._workers[self._turn], (self._turn + 1) % len(self._workers)
        with contextlib.suppress(ConnectionError):
            worker.connection.send(task)
        worker.tickets.append(ticket := Ticket(worker, worker.slots[0]))
        worker.slots.rotate(-1)
        return ticket

    def wait(self, ticket: Ticket) -> Reply:
        """Once a worker has died, every call raises. With others in its place, its samples would be lost quietly."""
        self._check()
        worker = ticket.worker
        while ticket.reply is None:
            try:
                if worker.connection.poll(0.5):
                    try:
                        worker.tickets[0].reply = worker.connection.recv()
                    except INTERRUPTS:
                        self.is_torn = True
                        raise
                    del worker.tickets[0]
                    continue
                dead = next((other for other in self._workers if other.status() is not None), None)
            except (EOFError, OSError):
                dead = worker
            if dead:
                self._fail(dead)
        return ticket.reply

    def _check(self) -> None:
        if not self._workers:
            raise WorkerDied(self._fault)

    def _fail(self, dead: _Worker) -> None:
        status = dead.status(5)
        how = f"was killed by signal {-status}" if status and status < 0 else f"exited with status {status}"
        self._fault = f"its worker process {dead.process.pid} {how}" + ", perhaps for lack of memory" * (status == -9)
        self.close()
        raise WorkerDied(self._fault)
