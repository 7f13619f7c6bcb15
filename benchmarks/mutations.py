"""Changes to JSON values that keep most of their shape, so that a fuzzer gets past the first check."""

import ast
import copy
import json
from pathlib import Path

_ODD_TEXT = ("", "\0", "\ud800", "a\udcffb", "\x1b[2J", "[/b]", "<b>", "\n", "%s{0}", "٣", "²", "-1", "1e999", "NaN")
_ODD_VALUES = (
    None,
    True,
    False,
    0,
    1,
    -1,
    0.5,
    1e-320,
    10**11,
    2**53,
    2**63,
    10**30,
    10**400,
    1e308,
    [],
    {},
    [[]],
    [{}],
)
_NOT_FINITE = (float("inf"), float("nan"))
_NESTED = ("[" * 3000, '{"a":' * 1500, "[" * 400 + "]" * 400, "9" * 5000)


def words_in(*folders):
    """The short string constants of some source code, which are the keys and kinds that it looks for."""
    trees = (ast.parse(path.read_bytes()) for folder in folders for path in sorted(Path(folder).rglob("*.py")))
    constants = {node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    return sorted(word for word in constants if isinstance(word, str) and len(word) < 50 and " " not in word)


def _places(value):
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


class Mutator:
    def __init__(self, words, random):
        self.words, self.random = words, random

    def mutate(self, value):
        """Changes a list or a dict in place."""
        choice, places = self.random.choice, list(_places(value))
        if not places:
            return
        holder, key = choice(places)
        old, (donor, donor_key) = holder[key], choice(places)
        way = self.random.randrange(10)
        if way == 0:
            del holder[key]
        elif way == 1:
            holder[key] = copy.deepcopy(donor[donor_key])
        elif way == 2 and isinstance(holder, list):
            holder.insert(self.random.randrange(len(holder)), copy.deepcopy(old))
        elif way <= 3 and isinstance(holder, dict):
            holder[choice(self.words) if way == 3 else self._text(key)] = choice((self._any(), copy.deepcopy(old)))
        elif way <= 7 and isinstance(old, str):
            holder[key] = self._text(old)
        elif way == 8:
            for _ in range(choice((1, 1, 1, 20, 150))):
                holder[key] = choice(([holder[key]], {str(key): holder[key]}))
        else:
            holder[key] = self._any()

    def _any(self):
        pool = self.random.choice((_ODD_VALUES + _NOT_FINITE, _ODD_VALUES, _ODD_TEXT, self.words))
        return copy.deepcopy(self.random.choice(pool))

    def _text(self, text):
        choice, way = self.random.choice, self.random.randrange(8)
        if text.startswith(("{", "[")) and way < 5:
            try:
                self.mutate(inner := json.loads(text))
                return json.dumps(inner)
            except ValueError:
                pass
        start = self.random.randint(0, len(text))
        end = min(len(text), start + choice((0, 1, 2, 8, 30)))
        pieces = (choice(_ODD_TEXT), choice(self.words), chr(self.random.randrange(256)), "", choice(_NESTED))
        repeated = text[start:end] * (choice((3, 300, 20_000)) // max(1, end - start))
        return choice(self.words) if way == 7 else text[:start] + choice((*pieces, pieces[0], repeated)) + text[end:]
