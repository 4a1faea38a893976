"""This module makes `python -m abreast` the same as the `abreast` command."""

from abreast.cli.dispatch import main

raise SystemExit(main())
