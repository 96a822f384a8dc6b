"""A process that a test starts, listens to and kills."""

import faulthandler
import sys
import traceback

PATIENCE = 180


class Child:
    def __init__(self, context, function, arguments):
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_main, args=(theirs, function, arguments))
        self._process.start()
        theirs.close()
        self.pid = self._process.pid

    def hear(self):
        """The next thing that it tells, or returns."""
        assert self._pipe.poll(PATIENCE), "the child hangs"
        is_failure, message = self._pipe.recv()
        assert not is_failure, message
        return message

    def kill(self):
        """With SIGKILL. Returns what it told that had not been heard."""
        if self._process.is_alive():
            self._process.kill()
        self._process.join()
        unheard = []
        try:
            while self._pipe.poll():
                unheard.append(self.hear())
        except (EOFError, ConnectionResetError):
            pass
        return unheard


def _main(pipe, function, arguments):
    faulthandler.enable(sys.__stderr__)
    try:
        pipe.send((False, function(lambda message: pipe.send((False, message)), *arguments)))
    except BaseException:
        pipe.send((True, traceback.format_exc()))
