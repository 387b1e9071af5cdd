"""`package NAME` prints an installed version, and `commit FOLDER LENGTH` the start of a checkout's commit."""

import subprocess
import sys
from importlib import metadata


def installed(kind: str, name: str, length: str = "40") -> str:
    try:
        if kind == "package":
            return metadata.version(name)
        command = ["git", "-c", "safe.directory=*", "-C", name, "rev-parse", "HEAD"]
        return subprocess.check_output(command, text=True).strip()[: int(length)]
    except (metadata.PackageNotFoundError, OSError, subprocess.CalledProcessError):
        return "unknown"


if __name__ == "__main__":
    print(installed(*sys.argv[1:]))
