"""The solver for an operator's goal. It searches on quick chances, and judges by the exact ones.

A `Brief` says what is asked for. A `SwarmDraft` holds one set of choices. A `Landscape` scores drafts by the
quick chances, and a descent on it gives a `ScoredDraft`. A `Verdict` is a draft under the exact chances.
`solve` returns the best verdict in a `Solution`.
"""
