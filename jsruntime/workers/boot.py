"""The program that a worker runs: `python -I -S boot.py ADDRESS_SPACE_BYTES FOLDER...`."""

import os
import sys
from types import ModuleType


def main() -> None:
    address_space, *folders = sys.argv[1:]
    sys.path += folders
    # Empty stand-ins for these two packages, whose real `__init__` would import the whole runtime.
    jsruntime = os.path.dirname(os.path.dirname(__file__))
    for name, folder in (("greenroom", os.path.dirname(jsruntime)), ("greenroom.jsruntime", jsruntime)):
        package = sys.modules[name] = ModuleType(name)
        package.__path__ = [folder]

    from greenroom.jsruntime.workers.serve import serve

    serve(int(address_space) or None)


if __name__ == "__main__":
    main()
