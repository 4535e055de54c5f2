"""An error-free link with the slip of RIS-FL's server, for the model "ris-cnn"; see docs/reproduction.md.

Its devices also send BatchNorm's count of batches, which its server does not skip. So the count lands on the
first weight of the linear layers, and each of their other updates on the next weight.
"""

FIRST_LINEAR = 5_320


def shifted(updates, weights, round_):
    update = weights @ updates
    update[FIRST_LINEAR:] = update[FIRST_LINEAR:].roll(1)
    update[FIRST_LINEAR] = 1  # One full batch.
    return update
