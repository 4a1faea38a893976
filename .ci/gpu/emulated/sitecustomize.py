"""With this folder on PYTHONPATH, a program and all that it starts find the emulated GPU."""

import emulator

emulator.install()
