"""The end-to-end tests. They use this checkout's binding, which needs no installing."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "python"))
