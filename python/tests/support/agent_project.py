"""The small project that the agent tests mend, and calls for a scripted model to make on it."""

from scripted_server import call

BUG = "def area(w, h):\n    return w + h\n"
FIXED = "def area(w, h):\n    return w * h\n"
CHECK = "from shapes import area\nassert area(3, 4) == 12\n"
FIX = call("edit", path="shapes.py", old="w + h", new="w * h")
LOOK = call("view", path="shapes.py")
VERIFY = "python3 check.py"


def told(result):
    """What the model was told of each call that led to the best state."""
    return [turn["result"] for turn in result.turns]
