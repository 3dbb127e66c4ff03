"""Callables that the node tests load as `support.node_plugins:NAME`."""

FAILING = set()  # names of the callables that raise an exception


def drive_fast(frame):
    if "drive_fast" in FAILING:
        raise RuntimeError("injected failure")
    return 0.5, 0.55


def steer_left(frame):
    return -0.25, 0.1


def brighten(frame):
    if "brighten" in FAILING:
        raise RuntimeError("injected failure")
    return frame // 2 + frame // 4 + 60
