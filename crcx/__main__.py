"""`python -m crcx`."""

import sys

from crcx._cli import main

if __name__ == "__main__":
    sys.exit(main())
