"""Draft tokens that cost microseconds: what followed the last time that the text ended as it does now."""

from collections.abc import Sequence

LONGEST_MATCH = 8
PRIOR_WEIGHT = 4
"""How many observed tokens count as much as the initial guess of a confidence."""


class NgramDrafter:
    """Drafts for one sequence, from the n-grams of its prompt and output.

    A token's confidence is how often matches of the same length have been right in this output.
    """

    def __init__(self, prompt: Sequence[int]) -> None:
        self._tail: tuple[int, ...] = ()
        self._follower: dict[tuple[int, ...], int] = {}
        lengths = range(1, LONGEST_MATCH + 1)
        self._guesses = dict.fromkeys(lengths, PRIOR_WEIGHT)
        self._hits = {length: PRIOR_WEIGHT * (length / (length + 2)) ** 1.5 for length in lengths}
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
