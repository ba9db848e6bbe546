"""``python -m dmlformula.datasets bundle`` puts the downloaded data beside the shipped data."""

import argparse

from ..errors import DataError
from .loaders import bundle

parser = argparse.ArgumentParser(prog="python -m dmlformula.datasets", description=__doc__)
parser.add_argument("command", choices=["bundle"])
parser.parse_args()
try:
    print(*bundle(), sep="\n")
except DataError as error:
    parser.exit(1, f"{error}\n")
