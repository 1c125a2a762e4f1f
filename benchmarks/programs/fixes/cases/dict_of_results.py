"""A pure function keeps its results in a dict."""

import itertools

numbers = itertools.count()
_tokens = {}


def tokens(text):
    if text not in _tokens:
        _tokens[text] = text.lower().split() * 20
    return _tokens[text]


def step():
    return len(tokens(f"Request number {next(numbers)}"))
