"""The real `ray start`, as it behaves without the dashboard's packages.

Ray gives its agents a fixed 15 s to start, which the full ones can miss on a busy machine.
"""

import sys

from ray._private import utils
from ray.scripts import scripts

utils.get_dashboard_dependency_error = ImportError
del sys.argv[1:3]  # -m ray.scripts.scripts
scripts.main()
