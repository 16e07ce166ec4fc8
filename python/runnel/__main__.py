"""The `runnel` command of a wheel."""

import os
import sys

from runnel._library import BUNDLE


def main() -> None:
    if not BUNDLE.is_dir():
        sys.exit(
            "this package has no program of its own; run `runnel` as it is installed, or install a wheel"
        )
    os.execv(BUNDLE / "runnel", ["runnel", *sys.argv[1:]])


if __name__ == "__main__":
    main()
