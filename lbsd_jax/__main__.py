"""`python -m lbsd_jax` is `lbsd`."""

import sys

from lbsd_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
