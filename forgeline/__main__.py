"""`python -m forgeline` is the `forgeline` command."""

import sys

from forgeline.cli import main

sys.exit(main())
