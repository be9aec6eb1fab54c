"""mcpgen measured beside other SDKs. Run `python -m benchmarks --help` in the checkout."""

import sys
from pathlib import Path

# The peers are the ones that the tests install.
sys.path.append(str(Path(__file__).parent.parent / "tests"))
