"""A process that imports everything once, and then forks each worker in a millisecond.

multiprocessing's fork server would import the user's main module, and no daemon process can start it.
"""

from __future__ import annotations

import atexit
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache

from autotune.errors import ToolError
from autotune.measure.environment import worker_environment

_NUMBER = struct.Struct("q")
_FORK = 0


class Zygote:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._control, theirs = _socket_pair(socket.SOCK_SEQPACKET)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=worker_environment(os.environ),
                start_new_session=True,
            )
        atexit.register(self._stop, os.getpid())

    def fork(self) -> tuple[int, socket.socket]:
        ours, theirs = _socket_pair(socket.SOCK_STREAM)
        with theirs:
            return self._ask(_FORK, [theirs.fileno()]), ours

    def wait_until_ready(self) -> None:
        pid, connection = self.fork()
        with connection:
            self.reap(pid)

    def reap(self, pid: int) -> int:
        """Kills a worker if it still lives, and gives its exit code."""
        return self._ask(pid, [])

    def _ask(self, request: int, descriptors: list[int]) -> int:
        with self._lock:
            try:
                socket.send_fds(self._control, [_NUMBER.pack(request)], descriptors)
                return _NUMBER.unpack(self._control.recv(_NUMBER.size))[0]
            except BaseException as error:
                # An answer that is left unread would be taken for the next request's.
                self._stop(os.getpid())
                if isinstance(error, OSError | struct.error):
                    raise ToolError("The process that starts the workers has died.") from None
                raise

    def _stop(self, owner: int) -> None:
        if owner == os.getpid() and self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self._control.close()


def _socket_pair(kind: socket.SocketKind) -> tuple[socket.socket, socket.socket]:
    """Both ends block, whatever default timeout the caller's program has set."""
    pair = socket.socketpair(type=kind)
    for end in pair:
        end.setblocking(True)
    return pair


@cache
def _started_by(pid: int) -> Zygote:
    return Zygote()


def zygote() -> Zygote:
    """This process's own. Ask early: it does its imports while the caller does other work."""
    if not hasattr(os, "fork"):
        raise ToolError(
            "Measuring needs fork, which this system lacks. compile predicts a schedule without it."
        )
    if _started_by(os.getpid()).process.poll() is not None:
        _started_by.cache_clear()
    return _started_by(os.getpid())


def _serve(control: socket.socket) -> None:
    from autotune.measure import serving

    control.setblocking(True)
    serving.preload()
    with suppress(OSError):
        while (message := socket.recv_fds(control, _NUMBER.size, 1))[0]:
            (pid,) = _NUMBER.unpack(message[0])
            if pid != _FORK:
                os.kill(pid, signal.SIGKILL)
                answer = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            elif answer := os.fork():
                os.close(message[1][0])
            else:
                try:
                    control.close()
                    serving.serve(socket.socket(fileno=message[1][0]))
                finally:
                    os._exit(1)
            control.send(_NUMBER.pack(answer))
    # However the owner ended, its end of the socket has closed. The workers go with it.
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
