"""The USD reader. Every file here but `source.py` imports `pxr`, which comes with the `usd` extra."""
