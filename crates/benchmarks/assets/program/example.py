def guess_next(values):
    """Guesses the next value of a series."""
    mean = sum(values) / len(values)
    return mean
