"""Random race-free CUDA kernels, checked against the same source compiled directly.

generate.py writes a kernel from the constructs in control.py, memory.py and collectives.py.
reference.py runs it without kerngrad, trial.py finds inputs and expected values, and check.py
compares. `python -m tests.fuzz` is the long run.
"""
