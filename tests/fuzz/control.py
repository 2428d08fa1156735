"""Branches, loops and the jumps out of them."""

from dataclasses import replace

from .expressions import Expressions
from .memory import accumulate, assign, leave_result
from .scope import Integer, Level, Real, Scope, Target
from .writer import Writer, construct

MAX_REPEATS = 40


def _level(w: Writer, scope: Scope) -> Level:
    """Mostly as uniform as the scope, so that collectives get to lie deep."""
    (level,) = w.rng.choices(list(Level), (4, 1.5, 4))
    return max(level, scope.level)


def _can_loop(w: Writer, scope: Scope) -> bool:
    return w.can_nest(scope) and scope.repeats * 3 <= MAX_REPEATS


def _loop_scope(w: Writer, scope: Scope, level: Level, counter: Integer, trips: int) -> Scope:
    if scope.loop is None:
        w.loop_has_shuffle = False
    inner = scope.nested(level, trips).with_integers(counter)
    return replace(inner, loop=Target(inner.level, w.modes))


def _counter(w: Writer, scope: Scope) -> Integer:
    most = min(w.rng.randint(3, 7), MAX_REPEATS // scope.repeats)
    return Integer(w.fresh("k"), most, _level(w, scope))


@construct(3, Writer.can_nest)
def branch(w: Writer, scope: Scope) -> None:
    level = _level(w, scope)
    w.note(f"if, by {level.name.lower()}")
    with w.block():
        with w.block(f"if ({Expressions(w, scope, level).condition()})", essential=True):
            w.body(scope.nested(level))
        if w.chance(0.5):
            with w.block("else"):
                w.body(scope.nested(level))


@construct(0.8, Writer.can_nest)
def switch(w: Writer, scope: Scope) -> None:
    w.note("switch")
    level = _level(w, scope)
    inner = scope.nested(level)
    if inner.loop:
        inner = replace(inner, loop=replace(inner.loop, jumps=("continue",)))
    labels = [f"case {value}:" for value in w.rng.sample(range(4), w.rng.randint(2, 3))]
    if w.chance(0.6):
        labels.insert(w.rng.randint(0, len(labels)), "default:")
    with w.block(f"switch ({Expressions(w, scope, level).index(5)})"):
        for label in labels:
            with w.block(label, tail="break;" if w.chance(0.65) else ""):
                w.body(inner)


@construct(3, _can_loop)
def for_loop(w: Writer, scope: Scope) -> None:
    counter = _counter(w, scope)
    w.note(f"for, by {counter.level.name.lower()}")
    k, most = counter.text, counter.bound
    bound_level = w.pick([Level.BLOCK, counter.level])
    ends = [str(most), f"min(trips, {most})", Expressions(w, scope, bound_level).index(most + 1)]
    (end,) = w.rng.choices(ends, (1, 1, 3))
    upward = f"{k} = 0; {k} < {end}; {k}++"
    start = Expressions(w, scope, counter.level).index(3)
    others = [f"{k} = {end} - 1; {k} >= 0; {k}--", f"{k} = {start}; {k} < {end}; {k} += 2"]
    with w.block(f"for (int {upward if w.chance(0.7) else w.pick(others)})"):
        w.body(_loop_scope(w, scope, counter.level, counter, most))


@construct(2, _can_loop)
def while_loop(w: Writer, scope: Scope) -> None:
    counter = _counter(w, scope)
    k, most = counter.text, counter.bound
    condition = f"{k} < {most} && {_loop_condition(w, scope, counter.level)}"
    is_do = w.chance(0.4)
    w.note("do" if is_do else "while")
    head, tail = ("do", f"while ({condition});") if is_do else (f"while ({condition})", "")
    with w.block():
        w.line(f"int {k} = 0;", essential=True)
        with w.block(head, tail):
            w.line(f"{k}++;", essential=True)
            w.body(_loop_scope(w, scope, counter.level, replace(counter, bound=most + 1), most))


def _loop_condition(w: Writer, scope: Scope, level: Level) -> str:
    if level < Level.THREAD and w.chance(0.4):
        w.note("loop on a vote")
        vote = "__syncthreads_or(" if level == Level.BLOCK else "__any_sync(lanes, "
        return f"{vote}{Expressions(w, scope).tame()} > 0.70137)"
    return f"({Expressions(w, scope, level).condition()})"


@construct(1.2, _can_loop)
def summing_loop(w: Writer, scope: Scope) -> None:
    w.note("loop that only sums")
    counter = replace(_counter(w, scope), level=w.pick([scope.level, Level.THREAD]))
    end = Expressions(w, scope, counter.level).index(counter.bound + 1)
    head = f"for (int {counter.text} = 0; {counter.text} < {end}; {counter.text}++)"
    accumulate(w, scope, head, scope.with_integers(counter), counter.bound)


@construct(0.6, Writer.can_nest)
def labelled_region(w: Writer, scope: Scope) -> None:
    name, inner = w.fresh("done"), scope.nested(_level(w, scope))
    with w.block():
        with w.block("if (true)"):
            w.body(replace(inner, label=Target(inner.level, w.modes, (f"goto {name}",))))
        w.line(f"{name}:;", essential=True)


def _targets(scope: Scope) -> list[Target]:
    return [to for to in (scope.loop, scope.label) if to and to.level == scope.level]


@construct(4, lambda w, scope: bool(_targets(scope)))
def jump(w: Writer, scope: Scope) -> None:
    target, modes = w.pick(_targets(scope)), w.modes
    words = w.pick(target.jumps)
    w.note(words.split()[0])
    with w.block(f"if ({Expressions(w, scope, scope.level).condition()})"):
        if w.chance(0.4):
            assign(w, scope)
        w.enter_modes(target.modes)
        w.line(f"{words};", essential=True)
    w.modes = modes


def _can_return(w: Writer, scope: Scope) -> bool:
    return scope.level < Level.THREAD or not (scope.loop and w.loop_has_shuffle)


@construct(0.7, _can_return)
def early_return(w: Writer, scope: Scope) -> None:
    level = _level(w, scope)
    if scope.loop and w.loop_has_shuffle:
        level = min(level, Level.WARP)
    w.note("return in a loop" if scope.loop else "return")
    e = Expressions(w, scope, level)
    with w.block(f"if (({e.condition()}) && {e.index(3)} == 1)"):
        leave_result(w, scope)
        w.line("return;", essential=True)
    w.has_returned = True
    w.has_lost_lanes |= level == Level.THREAD


def elements(index: str) -> tuple[Real, Real]:
    """What a thread may touch of the two buffers whose size does not follow the launch."""
    return Real(f"source[{index}]"), Real(f"target[{index}]", is_mutable=True)


def _has_layout(name: str, w: Writer, scope: Scope) -> bool:
    return name in w.program.all_parameters and _can_loop(w, scope)


def _visit_element(w: Writer, scope: Scope, index: str) -> None:
    source, target = elements(index)
    scope = w.statements(scope.with_reals(source, target), w.rng.randint(1, 2))
    value = f"{Expressions(w, scope).bounded()} * {source.text}"
    w.line(f"{target.text} {w.pick(['=', '=', '+='])} {value};")


@construct(2, lambda w, scope: _has_layout("n", w, scope))
def guard(w: Writer, scope: Scope) -> None:
    w.note("guard on the index")
    with w.block("if (i < n)"):
        _visit_element(w, scope.nested(Level.THREAD), "i")


@construct(2, lambda w, scope: _has_layout("width", w, scope))
def row_major(w: Writer, scope: Scope) -> None:
    w.note("row-major index with guards")
    with w.block("if (row < height && column < width)"):
        _visit_element(w, scope.nested(Level.THREAD), "row * width + column")


@construct(2, lambda w, scope: _has_layout("total", w, scope))
def grid_stride(w: Writer, scope: Scope) -> None:
    w.note("grid-stride loop")
    j = Integer(w.fresh("j"), 3 * w.threads * w.program.blocks)
    with w.block(f"for (int {j.text} = i; {j.text} < total; {j.text} += blocks * threads)"):
        _visit_element(w, _loop_scope(w, scope, Level.THREAD, j, 3), j.text)


CONSTRUCTS = (
    *(branch, switch, for_loop, while_loop, summing_loop),
    *(labelled_region, jump, early_return),
)
LAYOUT_CONSTRUCTS = (guard, row_major, grid_stride)
