"""`langchain-scratchpad`."""

import argparse
import sys
from collections.abc import Sequence

from langchain_scratchpad._core.errors import ScratchpadError


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    parser = argparse.ArgumentParser(prog="langchain-scratchpad")
    commands = parser.add_subparsers(required=True)
    demo = commands.add_parser("demo", help="run a research agent with and without a scratchpad")
    demo.add_argument("--model", metavar="PROVIDER:NAME", help="default: a scripted model")
    args = parser.parse_args(argv)
    from langchain_scratchpad._cli.demo import run_demo

    try:
        run_demo(args.model, print)
    except ScratchpadError as error:
        print(error, file=sys.stderr)
        return 1
    return 0
