"""The `kerngrad` command of an installed package: hands over to the program beside the library."""

import os
import sys

from ._library import library_path


def main() -> None:
    program = library_path().with_name("kerngrad")
    os.execv(program, ["kerngrad", *sys.argv[1:]])


if __name__ == "__main__":
    main()
