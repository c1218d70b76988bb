"""Draft tokens that cost microseconds: what followed the last time that the text ended as it does now."""

from collections.abc import Sequence

PRIORS = {1: 0.2, 2: 0.35, 3: 0.45, 4: 0.55, 5: 0.6, 6: 0.65, 7: 0.7, 8: 0.7}
"""The confidence that a match of each length starts with."""
PRIOR_WEIGHT = 4
"""How many observed tokens count as much as the prior."""
LONGEST_MATCH = max(PRIORS)


class NgramDrafter:
    """Drafts for one sequence, from the n-grams of its prompt and output.

    A token's confidence is how often matches of the same length have been right in this output.
    """

    def __init__(self, prompt: Sequence[int]) -> None:
        self._tail: tuple[int, ...] = ()
        self._follower: dict[tuple[int, ...], int] = {}
        self._guesses = dict.fromkeys(PRIORS, PRIOR_WEIGHT)
        self._hits = {length: PRIOR_WEIGHT * prior for length, prior in PRIORS.items()}
        for token in prompt:
            self._append(token)

    def propose(self, most: int) -> tuple[list[int], list[float]]:
        """Up to `most` tokens, and for each the chance that it is accepted if those before it are."""
        tail, tokens, confidences = self._tail, list[int](), list[float]()
        while len(tokens) < most and (match := self._longest_match(tail)):
            tokens.append(self._follower[match])
            confidences.append(self._hits[len(match)] / self._guesses[len(match)])
            tail = (*tail, tokens[-1])[-LONGEST_MATCH:]
        return tokens, confidences

    def extend(self, output: Sequence[int]) -> None:
        """Adds the model's tokens, and scores the guess for each of them.

        Guesses that were not verified count too. Otherwise a low confidence could never recover.
        """
        for token in output:
            if match := self._longest_match(self._tail):
                self._guesses[len(match)] += 1
                self._hits[len(match)] += self._follower[match] == token
            self._append(token)

    def _longest_match(self, tail: tuple[int, ...]) -> tuple[int, ...]:
        return next((tail[start:] for start in range(len(tail)) if tail[start:] in self._follower), ())

    def _append(self, token: int) -> None:
        for start in range(len(self._tail)):
            self._follower[self._tail[start:]] = token
        self._tail = (*self._tail, token)[-LONGEST_MATCH:]
