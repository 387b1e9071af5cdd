"""How our own supervised programs start and end."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

from opd.shared.errors import OpdError


def run_as_child(main: Callable[[], None]) -> NoReturn:
    """SIGTERM unwinds `main`, so that half-made folders are removed. The exit then waits for no thread."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    status = 0
    try:
        main()
    except OpdError as error:
        print(error, file=sys.stderr)
        status = error.exit_status
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else 1
    except Exception:  # noqa: BLE001 (printed, as Python would)
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
