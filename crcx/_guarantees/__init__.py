"""Each guarantee holds its algorithm, its promise and its concerns, and knows nothing of scores.

Importing one here registers it.
"""

import crcx._guarantees.betting
import crcx._guarantees.probable
import crcx._guarantees.ranks
import crcx._guarantees.shift
import crcx._guarantees.walk  # noqa: F401
