"""`FILE`: makes the secret that admits a process to one attempt's Ray cluster. Only its owner can read it."""

import os
import secrets
import sys

if __name__ == "__main__":
    with os.fdopen(os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(secrets.token_hex(32))
