"""`python -m tidemill_flows` is the `tidemill` command."""

import sys

from tidemill_flows.cli import main

if __name__ == "__main__":
    sys.exit(main())
