"""The entry point of `python -m patchprior`."""

import sys

from patchprior.cli.app import main

sys.exit(main())
