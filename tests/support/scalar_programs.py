"""Random Scalar Lang programs as plain trees, and an evaluator of their lazy meaning that twc has no part in."""

import functools
import operator
import random

import twc.scalar as sl
import twc.vector as vl

ARGUMENTS, WORDS, LENGTH = 3, 8, 3
BINARY = {
    name: getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor", "lt", "le", "eq", "ne")
}
CONSTANTS = (0, 0, 1, 1, 2, 3, 4, 5, 7, -1, -3, 2**31, 2**62, 2**63 - 1, -(2**63))


class Term:
    """`sort` is "value", "memory" or "vector". Terms are shared, so a program is a graph."""

    def __init__(self, sort, kind, *parts):
        self.sort, self.kind, self.parts = sort, kind, parts


class Generator:
    """A `linear` program uses only its newest memory and ends with that one, so it is seldom refused.

    It is where a branch drops a loop's memory but not its values, since the loop's stores then run anyway.
    """

    def __init__(self, seed, linear):
        self.random, self.linear = random.Random(seed), linear

    def program(self):
        pool = [Term("value", "argument", i) for i in range(ARGUMENTS)] + [Term("memory", "initial")]
        pool.append(Term("vector", "vector", *pool[:LENGTH]))
        self.grow(pool, self.random.randint(4, 24), depth=0)
        value, memory = self.total(pool), self.newest(pool)
        if self.linear or self.random.random() < 0.5:
            return Term("memory", "store", memory, Term("value", "constant", WORDS - 1), value)
        return value

    def total(self, pool):
        return functools.reduce(lambda a, b: Term("value", "add", a, b), [self.pick(pool) for _ in range(3)])

    def newest(self, pool):
        return next(term for term in reversed(pool) if term.sort == "memory")

    def pick(self, pool, sort="value"):
        if sort == "value" and self.random.random() < 0.2:
            return Term("value", "constant", self.random.choice(CONSTANTS))
        if sort == "memory" and (self.linear or self.random.random() < 0.8):
            return self.newest(pool)
        fitting = [term for term in pool if term.sort == sort]
        return self.random.choice(fitting[-5:] if self.random.random() < 0.6 else fitting)

    def index(self, pool, size):
        if (draw := self.random.random()) < 0.45:
            return Term("value", "constant", self.random.randrange(size))
        return (
            self.pick(pool)
            if draw > 0.94
            else Term("value", "mod", self.pick(pool), Term("value", "constant", size))
        )

    def grow(self, pool, count, depth):
        steps = [self.arithmetic] * 4 + [self.load, self.store, self.choice] * 2 + [self.vector]
        for _ in range(count):
            nests = depth < 2 and self.random.random() < 0.2
            step = self.random.choice([self.branch, self.loop] if nests else steps)
            pool += step(pool, depth) if nests else [step(pool)]
        return pool

    def arithmetic(self, pool):
        return Term("value", self.random.choice(list(BINARY)), self.pick(pool), self.pick(pool))

    def load(self, pool):
        return Term("value", "load", self.pick(pool, "memory"), self.index(pool, WORDS))

    def store(self, pool):
        return Term("memory", "store", self.pick(pool, "memory"), self.index(pool, WORDS), self.pick(pool))

    def choice(self, pool):
        sort = self.random.choice(["value", "value", "vector"])
        return Term(sort, "if", self.pick(pool), self.pick(pool, sort), self.pick(pool, sort))

    def vector(self, pool):
        vector, index = self.pick(pool, "vector"), self.index(pool, LENGTH)
        return self.random.choice(
            [
                Term("vector", "vector", *(self.pick(pool) for _ in range(LENGTH))),
                Term("vector", "modify", vector, index, self.pick(pool)),
                Term("value", "element", vector, index),
                Term("value", "element", Term("vector", "copy", vector), index),
            ]
        )

    def branch(self, pool, depth):
        condition = self.pick(pool)
        arms = [self.grow(list(pool), self.random.randint(0, 4), depth + 1) for _ in range(2)]
        memory = Term("memory", "if", condition, *map(self.newest, arms))
        return [memory, Term("value", "if", condition, *map(self.pick, arms))]

    def loop(self, pool, depth):
        sorts = ["value"] * self.random.randint(1, 2) + self.random.sample(
            ["memory", "vector"], self.random.randint(0, 2)
        )
        if self.linear and "memory" not in sorts:
            sorts.append("memory")
        initial = [self.pick(pool, sort) for sort in sorts]
        counter, variables = Term("value", "variable"), [Term(sort, "variable") for sort in sorts]
        inner = self.grow([*pool, counter, *variables], self.random.randint(1, 6), depth + 1)
        updates = [self.pick(inner, sort) for sort in sorts]
        trips = self.random.choice(
            [Term("value", "constant", 3), Term("value", "and_", pool[0], Term("value", "constant", 3))]
        )
        style = self.random.choice(["For", "While", "Range"])
        loop = Term("loop", style, trips, counter, variables, initial, updates)
        results = [Term(sort, "result", loop, i) for i, sort in enumerate(sorts)]
        if "vector" in sorts:
            results.append(Term("value", "element", results[sorts.index("vector")], self.index(pool, LENGTH)))
        return results


def variables_of(term, known):
    """The loop variables that a term depends on."""
    if term not in known:
        if term.kind == "variable":
            known[term] = {term}
        else:
            parts = [x for part in term.parts for x in (part if isinstance(part, list) else [part])]
            known[term] = set().union(*(variables_of(x, known) for x in parts if isinstance(x, Term)))
            if term.sort == "loop":
                known[term] -= {term.parts[1], *term.parts[2]}
    return known[term]


class Environment:
    """The variables of one trip, and what has been worked out from them."""

    def __init__(self, bound=(), outer=None):
        self.bound, self.outer, self.done = dict(bound), outer, {}
        self.free = outer.free if outer else {}

    def get(self, term, compute):
        home = self
        while home.outer and variables_of(term, self.free).isdisjoint(home.bound):
            home = home.outer
        if term not in home.done:
            home.done[term] = home.bound[term]() if term in home.bound else compute(term, home)
        return home.done[term]


def build(program):
    """The program in Scalar Lang, and its arguments."""
    arguments = [sl.Argument() for _ in range(ARGUMENTS)]
    makers = {
        "constant": sl.LoadImmediate,
        "argument": arguments.__getitem__,
        "initial": sl.InitialMemory,
        "load": sl.Load,
        "store": sl.Store,
        "if": sl.If,
        "vector": lambda *elements: vl.FromValues(elements),
        "modify": vl.Modify,
        "copy": vl.Copy,
        "element": vl.Read,
        "result": operator.getitem,
    }

    def make(term, scope):
        if term.sort == "loop":
            return make_loop(term, scope)
        parts = [scope.get(part, make) if isinstance(part, Term) else part for part in term.parts]
        return BINARY[term.kind](*parts).astype("int64") if term.kind in BINARY else makers[term.kind](*parts)

    def make_loop(term, scope):
        trips, counter, variables, initial, updates = term.parts
        trips, initial = scope.get(trips, make), [scope.get(start, make) for start in initial]

        def body(*values):
            bound = [
                (variable, lambda x=x: x) for variable, x in zip([counter, *variables], values, strict=True)
            ]
            inner = Environment(bound, scope)
            return [inner.get(update, make) for update in updates]

        if term.kind == "Range":
            return sl.Range(0, trips, 1, initial, body)
        if term.kind == "For":
            return sl.For((0, *initial), lambda i, *_: i < trips, lambda i, *x: (i + 1, *body(i, *x)))[1:]
        i, *carried = sl.LoopVariables(0, *initial)
        return sl.While(i < trips, (i, i + 1), *zip(carried, body(i, *carried), strict=True))[1:]

    return Environment().get(program, make), arguments


class Trap(Exception):
    pass


def evaluate(program, arguments, strict_loops=False, stand_in=None):
    """A number, the words of a memory, or Trap.

    With `strict_loops`, a loop computes all that it carries. A value that would trap is `stand_in`, if given.
    """

    def replaced(items, index, value):
        return (*items[:index], value, *items[index + 1 :])

    def checked(index, low, high):
        if not low <= index < high:
            raise Trap
        return index % high

    meanings = {
        "constant": lambda number: number,
        "argument": arguments.__getitem__,
        "initial": lambda: (0,) * WORDS,
        "load": lambda memory, address: memory[checked(address, 0, WORDS)],
        "store": lambda memory, address, value: replaced(memory, checked(address, 0, WORDS), value),
        "vector": lambda *elements: elements,
        "modify": lambda vector, index, value: replaced(vector, checked(index, -LENGTH, LENGTH), value),
        "copy": lambda vector: vector,
        "element": lambda vector, index: vector[checked(index, -LENGTH, LENGTH)],
        "result": lambda thunks, index: thunks[index](),
    }

    def run(term, scope):
        try:
            return compute(term, scope)
        except Trap:
            if stand_in is None or term.sort != "value":
                raise
            return stand_in

    def compute(term, scope):
        if term.sort == "loop":
            return run_loop(term, scope)
        if term.kind == "if":
            return scope.get(term.parts[1 if scope.get(term.parts[0], run) else 2], run)
        parts = [scope.get(part, run) if isinstance(part, Term) else part for part in term.parts]
        if term.kind not in BINARY:
            return meanings[term.kind](*parts)
        if term.kind in ("floordiv", "mod") and parts[1] == 0:
            raise Trap
        return (int(BINARY[term.kind](*parts)) + 2**63) % 2**64 - 2**63

    def run_loop(term, scope):
        trips, counter, variables, initial, updates = term.parts

        def delayed(terms, scope):
            thunks = [functools.partial(scope.get, each, run) for each in terms]
            for each, thunk in zip(terms, thunks, strict=True):
                if strict_loops or each.sort == "memory":
                    thunk()
            return thunks

        thunks = delayed(initial, scope)
        for trip in range(scope.get(trips, run)):
            bound = [(counter, lambda trip=trip: trip), *zip(variables, thunks, strict=True)]
            thunks = delayed(updates, Environment(bound, scope))
        return thunks

    try:
        return Environment().get(program, run)
    except Trap:
        return Trap
