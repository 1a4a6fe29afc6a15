"""NumPy as the oracle of the function library.

PYTHONPATH=tests python -m numpy_oracle harvest calls.pickle   # note the calls that NumPy's own tests make
PYTHONPATH=tests python -m numpy_oracle replay calls.pickle    # make each of them through jit
PYTHONPATH=tests python -m numpy_oracle generate --count 20    # and so many random calls of each function
"""
