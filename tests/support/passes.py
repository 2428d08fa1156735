"""Evidence that an optimisation did, or did not, act on a kernel."""

import tempfile
from pathlib import Path

from .case import Case


def watch(case: Case, name: str) -> Path:
    """The file to which the case's launches append the IR, whenever pass `name` changes it."""
    with tempfile.NamedTemporaryFile(dir=case.path.parent, suffix=".ir", delete=False) as file:
        case.launch_options |= {"dump": name, "dump_file": file.name}
    return Path(file.name)
