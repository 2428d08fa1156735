"""Assignments, stores and atomics: the statements that any thread may run on its own."""

from .expressions import LOCAL_COUNT, WEIGHTS, Expressions
from .program import Parameter
from .scope import SMALL, Access, Integer, Level, Real, Scope, Tile
from .writer import Writer, construct

ATOMIC_MAX = """__device__ void atomic_max(double *address, double value) {
    unsigned long long *cell = (unsigned long long *)address, old = *cell, assumed;
    do {
        assumed = old;
        double larger = fmax(value, __longlong_as_double(assumed));
        old = atomicCAS(cell, assumed, __double_as_longlong(larger));
    } while (old != assumed);
}"""


TURN = """struct Pair { double first, second; };
__device__ Pair turn(Pair p, double angle) {
    return Pair{p.first * cos(angle) - p.second * sin(angle), 0.6 * p.first + 0.4 * p.second};
}"""


def variable(w: Writer, scope: Scope, level: Level = Level.THREAD) -> Real:
    """Something that may be assigned here a value that is uniform at `level`."""
    level = max(level, scope.level)
    return w.pick([real for real in scope.reals if real.is_mutable and real.level >= level])


def update(w: Writer, scope: Scope, target: str, level: Level = Level.THREAD) -> None:
    e = Expressions(w, scope, level)
    (kind,) = w.rng.choices(["overwrite", "mix", "add", "multiply"], (2, 4, 2, 1))
    if kind == "overwrite":
        w.line(f"{target} = {e.tame(w.pick([0, 1, 2]))};")
    elif kind == "mix":
        w.line(f"{target} = 0.5 * {e.bounded(0)} + {_mixed(e, target)};")
    elif kind == "add":
        w.line(f"{target} {e.sign()}= {e.constant(0.2, 0.5)} * {e.bounded()};")
    else:
        w.line(f"{target} *= 0.7 + 0.3 * {e.bounded(0)};")


def _mixed(e: Expressions, target: str) -> str:
    forms = ["0.7 * {0}", "sin({0})", "tanh({0} * {1})", "{0} * cos({1}) * 0.8"]
    return e.w.pick(forms).format(target, e.leaf())


def absorb(w: Writer, scope: Scope, value: str, level: Level = Level.THREAD) -> None:
    """Lets `value`, which is evaluated once, decide part of a variable."""
    target = variable(w, scope, level).text
    forms = ["{0} = {1};", "{0} = 0.5 * {0} + 0.5 * {1};", "{0} = cos({0}) * {1};"]
    w.line(w.pick(forms).format(target, value))


def accumulate(w: Writer, scope: Scope, head: str, inner: Scope, trips: int) -> None:
    """A loop with the given head that adds up an expression of the scope `inner`."""
    total, e = w.fresh("sum"), Expressions(w, inner)
    with w.block():
        w.line(f"double {total} = {w.pick(['0.0', Expressions(w, scope).leaf()])};", essential=True)
        with w.block(head):
            guard = f"if ({e.condition()}) " if trips <= SMALL and w.chance(0.3) else ""
            factor = inner.reals[-1].text
            w.line(f"{guard}{total} += {e.bounded(0)} * {factor};")
        absorb(w, scope, f"({total} * {1 / trips:.4f})")


def leave_result(w: Writer, scope: Scope) -> None:
    """Makes the thread's variables count in `y`."""
    e = Expressions(w, scope)
    names = [real.text for real in scope.reals if real.is_mutable and "[" not in real.text]
    names += _own_elements(w, scope) + [tile.at("t") for tile in _tiles(w, Access.READ)]
    is_scratch = any(real.text == "y[i]" for real in scope.reals)
    value = " + ".join(f"{e.constant()} * {name}" for name in names)
    w.line(f"y[i] {'+=' if is_scratch or w.chance(0.2) else '='} {value};")


def assign(w: Writer, scope: Scope) -> None:
    target = variable(w, scope, Level.BLOCK)
    w.note("update in place" if "[" in target.text else "assignment")
    update(w, scope, target.text, target.level)


assignment = construct(5)(assign)


@construct(1)
def temporary(w: Writer, scope: Scope) -> Scope:
    real = Real(w.fresh("r"), max(scope.level, w.pick([Level.BLOCK, Level.THREAD, Level.THREAD])))
    w.line(f"const double {real.text} = {Expressions(w, scope, real.level).tame(2)};")
    return scope.with_reals(real)


@construct(1)
def integer_assignment(w: Writer, scope: Scope) -> None:
    target = w.pick([k for k in scope.integers if k.is_mutable and k.level >= scope.level])
    w.note("index overwritten in memory" if "[" in target.text else "integer assignment")
    w.line(f"{target.text} = {Expressions(w, scope, target.level).index(SMALL)};")


@construct(2.5, lambda w, scope: "cell" in w.program.declarations)
def local_store(w: Writer, scope: Scope) -> None:
    w.note("local array store")
    update(w, scope, f"cell[{Expressions(w, scope).index(LOCAL_COUNT)}]")


@construct(1)
def row_store(w: Writer, scope: Scope) -> None:
    w.note("update in place in a thread's row")
    count = w.threads * w.program.blocks
    rows, e = w.parameter(Parameter("rows", 3 * count, is_written=True)), Expressions(w, scope)
    # The layout is one for the whole kernel.
    place = "i * 3 + {}" if w.program.seed % 2 else "{} * blocks * threads + i"
    read, written = (f"{rows}[{place.format(e.index(3))}]" for _ in range(2))
    update(w, scope.with_reals(Real(read), Real(read)), written)


def _own_place(w: Writer, scope: Scope) -> str:
    """A variable, or an element in any kind of memory, that this thread alone may write."""
    places = [real.text for real in scope.reals if real.is_mutable and real.level == Level.THREAD]
    return w.pick(places + _own_elements(w, scope))


def _own_elements(w: Writer, scope: Scope) -> list[str]:
    places = [tile.at(w.modes[tile].index) for tile in _tiles(w, Access.OWN)]
    if "cell" in w.program.declarations:
        places.append(f"cell[{Expressions(w, scope).index(LOCAL_COUNT)}]")
    return places


@construct(0.8)
def chosen_pointer(w: Writer, scope: Scope) -> None:
    w.note("pointer to either of two places")
    name, condition = w.fresh("p"), Expressions(w, scope).condition()
    choice = f"{condition} ? &{_own_place(w, scope)} : &{_own_place(w, scope)}"
    with w.block():
        w.line(f"double *{name} = {choice};", essential=True)
        update(w, scope, f"{name}[0]")


@construct(0.6)
def struct_call(w: Writer, scope: Scope) -> None:
    w.note("struct passed and returned")
    name, first, second = w.fresh("pair"), _own_place(w, scope), _own_place(w, scope)
    call = f"turn(Pair{{{first}, {second}}}, {Expressions(w, scope).leaf()})"
    w.line(f"const Pair {name} = {call};\n{first} = {name}.first;\n{second} = {name}.second;")


def _tiles(w: Writer, access: Access) -> list[Tile]:
    return [tile for tile, mode in w.modes.items() if mode.access == access]


def _space(tile: Tile) -> str:
    return "global scratch" if tile.base else "shared memory"


def write_tile(w: Writer, scope: Scope, tile: Tile) -> None:
    """Writes to a tile in the way that its mode allows."""
    mode, e = w.modes[tile], Expressions(w, scope)
    if mode.access == Access.OWN:
        w.note(f"store to {_space(tile)}")
        update(w, scope, tile.at(mode.index))
        if w.chance(0.3):
            absorb(w, scope, tile.at(mode.index))
    elif mode.access == Access.ADD:
        w.note(f"atomic add to {_space(tile)}")
        w.line(f"atomicAdd(&{tile.at(e.index(w.threads))}, 0.05 * {e.bounded()});")
    else:
        w.note(f"atomic maximum in {_space(tile)}")
        w.line(f"atomic_max(&{tile.at(e.index(w.threads))}, {contender(e)});")


def contender(e: Expressions) -> str:
    """A value for a maximum over threads, which keeps clear of the other threads' values."""
    return f"0.5 * {e.tame()} + 0.7 * x[i]"


@construct(4, lambda w, scope: len(_tiles(w, Access.READ)) < len(w.modes))
def tile_store(w: Writer, scope: Scope) -> None:
    write_tile(w, scope, w.pick([t for t in w.modes if t not in _tiles(w, Access.READ)]))


@construct(1.2)
def global_add(w: Writer, scope: Scope) -> None:
    w.note("atomic add to global memory")
    e = Expressions(w, scope)
    sums = w.parameter(Parameter("sums", WEIGHTS, is_written=True))
    w.line(f"atomicAdd(&{sums}[{e.index(WEIGHTS)}], 0.1 * {e.tame(2)});")


@construct(0.7)
def global_maximum(w: Writer, scope: Scope) -> None:
    w.note("atomic maximum in global memory")
    e = Expressions(w, scope)
    peaks = w.parameter(Parameter("peaks", WEIGHTS, is_written=True))
    w.line(f"atomic_max(&{peaks}[{e.index(WEIGHTS)}], {contender(e)});")


@construct(0.7)
def many_writers_in_grid(w: Writer, scope: Scope) -> None:
    """The value depends on the place alone, so every thread that stores there stores the same."""
    w.note("many-writer store across blocks")
    out = w.parameter(Parameter(w.fresh("common"), SMALL, is_written=True))
    place = Integer(w.fresh("place"), SMALL)
    inputs = Scope(
        (Real("a"), Real(f"w[{place.text}]"), Real(f"x[{place.text}]")), (place,), is_closed=True
    )
    with w.block():
        w.line(f"const int {place.text} = {Expressions(w, scope).index(SMALL)};", essential=True)
        w.line(f"{out}[{place.text}] = {Expressions(w, inputs).tame(2)};")


@construct(0.9, lambda w, scope: scope.repeats == 1)
def many_writers_in_block(w: Writer, scope: Scope) -> None:
    w.note("many-writer store within a block")
    out = w.parameter(Parameter(w.fresh("by_block"), w.program.blocks, is_written=True))
    w.line(f"{out}[block] = {Expressions(w, scope, Level.BLOCK).tame(2)};")


@construct(0.6, lambda w, scope: scope.repeats <= SMALL)
def global_slot(w: Writer, scope: Scope) -> None:
    """The slot is wiped after use, so that no result depends on the order of the threads."""
    w.note("slot from a global counter")
    capacity = scope.repeats * w.threads * w.program.blocks
    queue = w.parameter(Parameter(w.fresh("queue"), capacity, is_written=True))
    counter = w.parameter(Parameter(w.fresh("taken"), 1, is_written=True, integers=range(1)))
    slot = w.fresh("slot")
    with w.block():
        w.line(f"const int {slot} = atomicAdd({counter}, 1);", essential=True)
        w.line(f"{queue}[{slot}] = {Expressions(w, scope).tame()};", essential=True)
        if scope.level == Level.BLOCK:
            w.barrier()
        absorb(w, scope, f"sin({queue}[{slot}])")
        w.line(f"{queue}[{slot}] = 0.25;", essential=True)


CONSTRUCTS = (
    *(temporary, integer_assignment, row_store, chosen_pointer, struct_call),
    *(global_add, global_maximum, many_writers_in_grid, many_writers_in_block, global_slot),
)
