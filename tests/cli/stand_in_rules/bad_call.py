"""A bad call.

## What it finds

The word `bad`.
"""

SEVERITY = "error"


def check(trace):
    return ()
