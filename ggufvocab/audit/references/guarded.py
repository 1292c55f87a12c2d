"""Runs a program and ends it when this script's input closes, as it does however the parent ends, even by SIGKILL.

It is run by path and imports nothing of ours.
"""

import os
import signal
import subprocess
import sys
import threading


def main() -> None:
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)

    def end_child() -> None:
        os.read(sys.stdin.fileno(), 1)
        child.kill()

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: child.kill())
    threading.Thread(target=end_child, daemon=True).start()
    child.wait()


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"error: {error.strerror}")
