"""The compiler: from a traced graph to machine code for a CPU or a GPU."""
