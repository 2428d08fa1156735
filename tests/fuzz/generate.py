"""Writes the kernel of a seed: its launch, its variables, and a body from a random few constructs.

Each kernel leaves out many constructs, so that some are plain enough for every fast path.
"""

import random
from collections import Counter

from . import collectives, control, memory
from .expressions import HALO, LOCAL_COUNT, SOFT, WEIGHTS, Expressions
from .program import Parameter, Program, Statement
from .scope import SMALL, Access, Integer, Level, Mode, Real, Scope, Tile
from .writer import Writer

_BLOCKS_1D = (32, 32, 64, 64, 64, 96, 128, 16, 24, 37, 40, 48, 80)
_BLOCKS_2D = ((8, 4), (8, 8), (16, 4), (32, 2), (12, 4), (6, 6), (5, 7), (4, 16))


def generate(seed: int, variant: int = 0) -> tuple[Program, Counter[str]]:
    """A kernel and the constructs in it. Each `variant` of a seed is another kernel."""
    rng = random.Random(f"{seed}.{variant}")
    w = Writer(_empty_program(seed, rng), rng)
    _note_launch(w)
    _declare_indices(w)
    _declare_inputs(w)
    scope = _declare_variables(w)
    _choose_constructs(w)
    scope = _choose_layout(w, scope)
    _open_tiles(w)
    w.budget = rng.randint(3, 16)
    scope = w.statements(scope, w.budget)
    if any(mode.access in (Access.ADD, Access.MAX) for mode in w.modes.values()):
        w.enter_modes(dict.fromkeys(w.modes, Mode(Access.READ)))
    memory.leave_result(w, scope)
    if Real("also_z[i]") in scope.reals:  # two names are one buffer only if one is written
        w.line("z[i] = 0.5 * z[i] + sin(also_z[i]);", essential=True)
    _fill_holes(w)
    return w.program, w.features


def _empty_program(seed: int, rng: random.Random) -> Program:
    if rng.random() < 0.3:
        grid, block = (rng.randint(1, 3), rng.randint(1, 2)), rng.choice(_BLOCKS_2D)
    else:
        grid, block = (rng.randint(1, 6), 1), (rng.choice(_BLOCKS_1D), 1)
    functions = {"soft": SOFT, "atomic_max": memory.ATOMIC_MAX, "turn": memory.TURN}
    return Program(seed, grid, block, rng.choice(["float32", "float64"]), functions=functions)


def _note_launch(w: Writer) -> None:
    w.note("2-D block" if w.program.block[1] > 1 else "1-D block")
    if w.threads % 32:
        w.note("partial warp")


def _declare_indices(w: Writer) -> None:
    is_flat, spare = w.program.block[1] == 1, w.threads % 32
    values = {
        "threads": "blockDim.x" if is_flat else "blockDim.x * blockDim.y",
        "blocks": "gridDim.x" if is_flat else "gridDim.x * gridDim.y",
        "t": "threadIdx.x" if is_flat else "threadIdx.y * blockDim.x + threadIdx.x",
        "block": "blockIdx.x" if is_flat else "blockIdx.y * gridDim.x + blockIdx.x",
        "i": "block * threads + t",
        "lane": w.pick(["t % 32", "t & 31"]),
        "warp": w.pick(["t / 32", "t >> 5"]),
        "row": "blockIdx.y * blockDim.y + threadIdx.y",
        "column": "blockIdx.x * blockDim.x + threadIdx.x",
    }
    lanes = f"warp < {w.threads // 32} ? ~0u : {(1 << spare) - 1:#x}u" if spare else "0xffffffffu"
    w.program.declarations |= {name: f"const int {name} = {text};" for name, text in values.items()}
    w.program.declarations["lanes"] = f"const unsigned lanes = {lanes};"
    w.program.declarations["pool"] = "extern __shared__ double pool[];"


def _declare_inputs(w: Writer) -> None:
    count = w.threads * w.program.blocks
    for parameter in (
        Parameter("x", count + HALO),
        Parameter("w", WEIGHTS),
        Parameter("where", count, integers=range(w.pick([SMALL, count]))),
        Parameter("choice", count, integers=range(SMALL)),
        Parameter("a"),
        Parameter("b"),
        Parameter("trips", integers=range(2, SMALL)),
        Parameter("y", count, is_written=True),
        Parameter("z", count, is_written=True),
        Parameter("also_z", count, same_as="z"),
        Parameter("marks", count, is_written=True, integers=range(SMALL)),
    ):
        w.parameter(parameter)


def _declare_variables(w: Writer) -> Scope:
    warps, blocks = (w.threads + 31) // 32, w.program.blocks
    scope = Scope(
        (Real("a", Level.BLOCK), Real("b", Level.BLOCK)),
        (
            Integer("trips", SMALL, Level.BLOCK),
            Integer("block", blocks, Level.BLOCK),
            Integer("choice[block]", SMALL, Level.BLOCK),
            Integer("warp", warps, Level.WARP),
            Integer("lane", 32),
            Integer("t", w.threads),
            Integer("i", w.threads * blocks),
            Integer("choice[i]", SMALL),
        ),
    )
    for level in [*_uniform_levels(w), Level.THREAD]:
        scope = _declare_integer(w, scope, level)
    if w.chance(0.3):
        scope = scope.with_integers(Integer("marks[i]", SMALL, is_mutable=True))
    if w.chance(0.3):
        scope = scope.with_reals(Real("y[i]", is_mutable=True))
    if w.chance(0.35):
        scope = scope.with_reals(Real("z[i]", is_mutable=True))
        if w.chance(0.4):
            scope = scope.with_reals(Real("also_z[i]"))
    scope = _declare_reals(w, scope)
    if w.chance(0.3):
        values = ", ".join(Expressions(w, scope).leaf() for _ in range(LOCAL_COUNT))
        w.program.declarations["cell"] = f"double cell[{LOCAL_COUNT}] = {{{values}}};"
    return scope


def _uniform_levels(w: Writer) -> list[Level]:
    return [level for level in (Level.BLOCK, Level.WARP) if w.chance(0.5)]


def _declare_integer(w: Writer, scope: Scope, level: Level) -> Scope:
    name = w.fresh("m")
    w.program.declarations[name] = f"int {name} = {Expressions(w, scope, level).index(SMALL)};"
    return scope.with_integers(Integer(name, SMALL, level, is_mutable=True))


def _declare_reals(w: Writer, scope: Scope) -> Scope:
    """A `u` is the same over its group, and a `v` is the thread's own."""
    uniform = _uniform_levels(w)
    for position, level in enumerate(uniform + [Level.THREAD] * w.rng.randint(1, 3)):
        name = w.fresh("v" if level == Level.THREAD else "u")
        value = "x[i]" if position == len(uniform) else Expressions(w, scope, level).leaf()
        w.program.declarations[name] = f"double {name} = {value};"
        scope = scope.with_reals(Real(name, level, is_mutable=True))
    return scope


def _choose_constructs(w: Writer) -> None:
    w.constructs = [memory.assignment, memory.local_store, memory.tile_store]
    w.constructs += [collectives.next_phase, *control.LAYOUT_CONSTRUCTS]
    for family, share in (
        (control.CONSTRUCTS, 0.75),
        (memory.CONSTRUCTS, w.pick([0.2, 0.7])),
        (collectives.CONSTRUCTS, w.pick([0.0, 0.4, 0.7, 0.9])),
    ):
        w.constructs += [construct for construct in family if w.chance(share)]


def _choose_layout(w: Writer, scope: Scope) -> Scope:
    """Decides, once for the kernel, which thread has which element of `source` and `target`."""
    (across, down), count = w.program.block, w.threads * w.program.blocks
    columns, rows = across * w.program.grid[0], down * w.program.grid[1]
    layouts = [{}, {"n": w.rng.randint(count // 2, count)}, {"total": w.rng.randint(1, 3 * count)}]
    if down > 1:
        layouts += 3 * [
            {"width": columns - w.rng.randrange(4), "height": rows - w.rng.randrange(2)}
        ]
    sizes, elements = w.pick(layouts), 1
    for name, size in sizes.items():
        w.parameter(Parameter(name, integers=range(size, size + 1)))
        elements *= size
    w.parameter(Parameter("source", elements))
    w.parameter(Parameter("target", elements, is_written=True))
    if "n" not in sizes or w.chance(0.6):
        return scope
    w.note("return at the top")
    w.line("if (i >= n) return;", essential=True)
    w.has_returned = w.has_lost_lanes = True
    return scope.with_reals(*control.elements("i"))


def _open_tiles(w: Writer) -> None:
    """Gives the kernel the tiles that any statement may use, each filled as it is declared."""
    for _ in range(w.pick([0, 0, 1, 1, 2])):
        tile, index = w.shared_tile(), collectives.permutation(w)
        value = w.pick(["0.0", "x[i]", "a * x[i]", f"w[t % {WEIGHTS}]"])
        w.program.declarations[tile.name] += f"\n{tile.at(index)} = {value};"
        w.modes = w.modes | {tile: Mode(Access.OWN, index)}
    if w.chance(0.2):
        name = w.parameter(Parameter("scratch", w.threads * w.program.blocks, is_written=True))
        w.modes = w.modes | {Tile(name, "block * threads + "): Mode(Access.READ)}


def _fill_holes(w: Writer) -> None:
    if w.has_returned and w.unfilled:
        for tile in w.unfilled:
            w.program.declarations[tile.name] += f"\n{tile.at('t')} = 0.5;"
        assert w.program.body.body is not None
        w.program.body.body.insert(0, Statement("__syncthreads();", essential=True))
    if w.has_returned and w.features["barrier"]:
        w.note("return and barrier in one kernel")
