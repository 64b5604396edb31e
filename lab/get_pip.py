"""Stands in for the pip bootstrap script that ansible-test downloads, so that the package index is all it needs."""

import subprocess
import sys

if __name__ == "__main__":
    subprocess.run([sys.executable, "-m", "ensurepip", "--default-pip"], check=True, stdout=subprocess.DEVNULL)
    pinned = [argument for argument in sys.argv[1:] if "==" in argument]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *pinned], check=True
    )
