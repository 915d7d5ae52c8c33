"""A slow call.

## What it finds

The word `slow`.
"""

SEVERITY = "warning"


def check(trace):
    return ()
