"""Physics: a step as a short list of stages (see `step.py`), and `Sim`, which runs it on many worlds."""
