"""Runs a program and ends it when this script's input closes, as it does however the parent ends, even by SIGKILL.

It is run by path and imports nothing of ours.
"""

import os
import signal
import subprocess
import sys
import threading


def main() -> None:
    ending = threading.Event()

    def wait_for_end_of_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        ending.set()

    def end_child() -> None:
        ending.wait()
        child.kill()

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: ending.set())
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
    for watcher in wait_for_end_of_input, end_child:
        threading.Thread(target=watcher, daemon=True).start()
    child.wait()


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"error: {error.strerror}")
