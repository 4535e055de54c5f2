"""FAir-FL's convergence bounds."""

from airfed.theory.fair_fl import Bound, Constants, lemma_1, theorem_1, theorem_2

__all__ = ["Bound", "Constants", "lemma_1", "theorem_1", "theorem_2"]
