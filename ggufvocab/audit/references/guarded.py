"""Runs a program, and kills it when this script's input gets a byte or closes.

The input closes however the parent ends, even by SIGKILL, so the program is never left behind. Its output goes to
standard error, and its exit status is passed on as a shell does. This is run by path and imports nothing of ours.
"""

import os
import signal
import subprocess
import sys
import threading


def main() -> int:
    ending = threading.Event()

    def wait_for_end_of_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        ending.set()

    def end_child() -> None:
        ending.wait()
        child.kill()

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: ending.set())
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=sys.stderr)
    for watcher in wait_for_end_of_input, end_child:
        threading.Thread(target=watcher, daemon=True).start()
    status = child.wait()
    return 128 - status if status < 0 else status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"error: {error.strerror}")
