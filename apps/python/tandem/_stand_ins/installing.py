"""Putting a stand-in in the place of another package, for this process and its children."""

import importlib.machinery
import os
import sys
from collections.abc import MutableSequence
from pathlib import Path
from typing import NoReturn

from tandem._error import Error
from tandem._runtime import StrPath, log_less_by_default, read_config

CONFIG_VARIABLE = "TANDEM_STAND_IN_CONFIG"
SITE_SUFFIX = "_site"

_taken_over: set[str] = set()


def config_file() -> str | None:
    return os.environ.get(CONFIG_VARIABLE) or None


def install(stand_in: str, config: StrPath | None) -> None:
    site = Path(__file__).with_name(stand_in + SITE_SUFFIX)
    for package in site.glob("*/__init__.py"):
        name = package.parent.name
        if name in sys.modules and name not in _taken_over:
            raise Error(f"{name} is imported already; call tandem.{stand_in}.install() before that")
    if config is not None:
        read_config(config)  # A program might hide the error, if it came with the first model.
        os.environ[CONFIG_VARIABLE] = str(Path(config).absolute())
    sys.path[:] = [str(site), *(folder for folder in sys.path if folder != str(site))]
    inherited = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([str(site), *inherited]))


def take_over(name: str, own_file: str, search_path: MutableSequence[str]) -> None:
    """Called as the package is imported. Modules that the stand-in lacks are the real package's."""
    _taken_over.add(name)
    log_less_by_default()  # As quiet as the package that the program expects.
    site = Path(own_file).parents[1].resolve()
    others = [folder for folder in sys.path if Path(folder).resolve() != site]
    if real := importlib.machinery.PathFinder.find_spec(name, others):
        search_path.extend(real.submodule_search_locations or ())


def run_program(stand_in: str) -> NoReturn:
    """Starts Python again, so that the program is `__main__` in every way."""
    words = sys.argv[1:]
    config = None
    if words[:1] == ["--config"] and len(words) > 1:
        config, words = words[1], words[2:]
    if not words or words[0] in ("-h", "--help", "--config"):
        usage = "[--config FILE.toml] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT]..."
        is_asked = words[:1] in (["-h"], ["--help"])
        stream = sys.stdout if is_asked else sys.stderr
        print(f"usage: python -m tandem.{stand_in} {usage}", file=stream)
        sys.exit(0 if is_asked else 2)
    try:
        install(stand_in, config)
    except Error as error:
        sys.exit(f"tandem: {error}")
    os.execv(sys.executable, [sys.executable, *words])
