"""Barriers, shuffles, votes and the patterns that are built from them."""

import math

from .expressions import Expressions
from .memory import absorb, accumulate, contender, variable, write_tile
from .scope import SMALL, Access, Integer, Level, Mode, Real, Scope, Tile
from .writer import Writer, construct


def _in_block(w: Writer, scope: Scope) -> bool:
    return scope.level == Level.BLOCK


def _in_warp(w: Writer, scope: Scope) -> bool:
    return scope.level <= Level.WARP


def _widest(w: Writer) -> int:
    """The widest segment that is whole in every warp."""
    return math.gcd(w.threads, 32)


def _can_shuffle(w: Writer, scope: Scope) -> bool:
    return _in_warp(w, scope) and not w.has_lost_lanes and _widest(w) > 1


def permutation(w: Writer) -> str:
    size = w.block_size()
    choices = ["t", "t", "t", f"{size} - 1 - t", f"(t + {w.rng.randint(1, 9)}) % {size}"]
    if w.program.block[1] > 1:
        choices.append("threadIdx.x * blockDim.y + threadIdx.y")
    return w.pick(choices)


def _private_tile(w: Writer) -> Tile:
    """A tile for one pattern alone, which fills it before reading it."""
    w.unfilled.append(w.shared_tile())
    return w.unfilled[-1]


@construct(5, lambda w, scope: _in_block(w, scope) and bool(w.modes))
def next_phase(w: Writer, scope: Scope) -> None:
    """Gives a tile another mode and uses it so; often it is then read."""
    w.note("phase in a loop" if scope.loop else "phase")
    tile = w.pick(list(w.modes))
    if w.modes[tile].access == Access.READ or w.chance(0.3):
        (access,) = w.rng.choices([Access.OWN, Access.ADD, Access.MAX], (6, 2, 1))
        w.enter_modes(w.modes | {tile: Mode(access, permutation(w))})
        write_tile(w, scope, tile)
        if w.chance(0.4):
            return
    w.enter_modes(w.modes | {tile: Mode(Access.READ)})
    if tile.base:
        w.note("global scratch read across a barrier")
    absorb(w, scope, f"tanh({tile.at(Expressions(w, scope).tile_index())})")


@construct(1.5, lambda w, scope: _in_block(w, scope) and scope.repeats <= 3)
def tiled_loop(w: Writer, scope: Scope) -> None:
    w.note("tile refilled in a loop")
    tile, step = _private_tile(w), Integer(w.fresh("step"), w.program.blocks, Level.BLOCK)
    inner = scope.nested(Level.BLOCK, step.bound).with_integers(step)
    fetched = f"x[{step.text} * {w.block_size()} + t]"
    value = w.pick([fetched, fetched, f"{fetched} * {Expressions(w, inner).bounded(0)}"])
    barrier_first = w.chance(0.3)
    with w.block(f"for (int {step.text} = 0; {step.text} < min(blocks, 3); {step.text}++)"):
        if barrier_first:
            w.barrier()
        w.line(f"{tile.at(permutation(w))} = {value};", essential=True)
        w.barrier()
        _sum_over_tile(w, inner, tile)
        if not barrier_first:
            w.barrier()


def _sum_over_tile(w: Writer, scope: Scope, tile: Tile) -> None:
    trips = w.threads if w.threads * scope.repeats <= 256 and w.chance(0.5) else min(w.threads, 6)
    k = Integer(w.fresh("k"), trips, Level.BLOCK)
    index = w.pick([k.text, k.text, f"(t + {k.text}) % {w.block_size()}"])
    inner = scope.with_integers(k).with_reals(Real(tile.at(index)))
    accumulate(w, scope, f"for (int {k.text} = 0; {k.text} < {trips}; {k.text}++)", inner, trips)


def _operation(w: Writer, scope: Scope) -> tuple[str, str, bool]:
    """How two values combine, each thread's operand, and whether the result is a sum."""
    e = Expressions(w, scope)
    if w.chance(0.7):
        return "{} + {}", e.tame(), True
    return w.pick(["fmax({}, {})", "fmin({}, {})"]), contender(e), False


@construct(1.2, lambda w, scope: _in_block(w, scope) and scope.repeats <= SMALL)
def tree_reduction(w: Writer, scope: Scope) -> None:
    w.note("tree reduction")
    tile, d = _private_tile(w), w.fresh("d")
    combine, operand, is_sum = _operation(w, scope)
    half = 1 << (w.threads - 1).bit_length() - 1
    guard = f"t < {d}" if 2 * half == w.threads else f"t < {d} && t + {d} < threads"
    with w.block():
        w.line(f"{tile.at('t')} = {operand};", essential=True)
        w.barrier()
        with w.block(f"for (int {d} = {half}; {d} > 0; {d} >>= 1)"):
            combined = combine.format(tile.at("t"), tile.at(f"t + {d}"))
            w.line(f"if ({guard}) {tile.at('t')} = {combined};")
            w.barrier()
        scale = f"{1 / w.threads:.4f} * " if is_sum else ""
        absorb(w, scope, f"tanh({scale}{tile.at('0')})", Level.BLOCK)
        if w.chance(0.2):
            w.note("partial results of a tree")
            absorb(w, scope, f"tanh({scale}{tile.at('t')})")
        w.barrier()


@construct(0.7, _in_block)
def shared_broadcast(w: Writer, scope: Scope) -> None:
    tile, e = _private_tile(w), Expressions(w, scope)
    with w.block():
        if w.chance(0.5):
            w.note("many-writer store to shared memory")
            value = Expressions(w, scope, Level.BLOCK).tame()
            w.line(f"{tile.at('0')} = {value};", essential=True)
        else:
            w.note("broadcast through shared memory")
            writer = w.rng.randrange(w.threads)
            w.line(f"if (t == {writer}) {tile.at('0')} = {e.tame()};", essential=True)
        w.barrier()
        absorb(w, scope, tile.at("0"), Level.BLOCK)
        w.barrier()


@construct(0.6, lambda w, scope: _in_block(w, scope) and scope.repeats <= 3)
def shared_slots(w: Writer, scope: Scope) -> None:
    """Packs values in any order and sums them. Every thread resets the count: any may be left."""
    w.note("slots from a shared counter")
    tile, count, k = w.shared_tile(), w.fresh("count"), w.fresh("k")
    w.program.declarations[count] = f"__shared__ int {count};"
    e, total = Expressions(w, scope), w.fresh("sum")
    with w.block():
        w.line(f"{count} = 0;", essential=True)
        w.barrier()
        w.line(f"if ({e.condition()}) {tile.at(f'atomicAdd(&{count}, 1)')} = {e.tame()};")
        w.barrier()
        w.line(f"double {total} = 0.0;", essential=True)
        w.line(f"for (int {k} = 0; {k} < {count}; {k}++) {total} += sin({tile.at(k)} * a);")
        absorb(w, scope, f"({total} * {1 / w.threads:.4f})")
        w.barrier()


def _shuffle(w: Writer, scope: Scope, mask: str, width: int) -> str:
    """A shuffle that stays within segments of `width` lanes."""
    kind, e = w.pick(["", "_up", "_down", "_xor"]), Expressions(w, scope)
    w.note(f"__shfl{kind}_sync")
    w.loop_has_shuffle = True
    if width < 32:
        w.note("shuffle with a width")
    if scope.level == Level.WARP:
        w.note("shuffle where warps diverge")
    span = width if kind else 64
    lane = e.index(span) if w.chance(0.4) else w.rng.randrange(1, span)
    return f"__shfl{kind}_sync({mask}, {e.tame()}, {lane}{f', {width}' if width < 32 else ''})"


def _width(w: Writer, most: int) -> int:
    return w.pick([most, *(width for width in (2, 4, 8, 16, 32) if width <= most)])


@construct(3, _can_shuffle)
def shuffle(w: Writer, scope: Scope) -> None:
    absorb(w, scope, _shuffle(w, scope, "lanes", _width(w, _widest(w))))


@construct(1.2, _can_shuffle)
def masked_shuffle(w: Writer, scope: Scope) -> None:
    """Whole segments go each way of a branch, and shuffle there among themselves."""
    w.note("shuffle under a constant mask")
    width = _width(w, min(_widest(w), 16))
    segments = [(1 << width) - 1 << first for first in range(0, 32, width)]
    mask = sum(w.rng.sample(segments, w.rng.randint(1, len(segments) - 1)))
    inner = scope.nested(Level.THREAD)
    with w.block():
        with w.block(f"if ({mask:#010x}u >> lane & 1)", essential=True):
            absorb(w, inner, _shuffle(w, inner, f"lanes & {mask:#010x}u", width))
        with w.block("else"):
            if w.chance(0.5):
                absorb(w, inner, _shuffle(w, inner, f"lanes & ~{mask:#010x}u", width))


@construct(0.8, _in_warp)
def ballot_shuffle(w: Writer, scope: Scope) -> None:
    w.note("shuffle under a ballot's mask")
    mask, e = w.fresh("mask"), Expressions(w, scope)
    source = w.pick([f"__ffs({mask}) - 1", f"31 - __clz({mask})"])
    with w.block():
        w.line(f"const unsigned {mask} = __ballot_sync(lanes, {e.condition()});", essential=True)
        with w.block(f"if ({mask} >> lane & 1)"):
            absorb(w, scope, f"__shfl_sync({mask}, {e.tame()}, {source})")


@construct(1.5, _can_shuffle)
def shuffle_ladder(w: Writer, scope: Scope) -> None:
    w.note("shuffle ladder")
    w.loop_has_shuffle = True
    combine, operand, is_sum = _operation(w, scope)
    value, d, width = w.fresh("part"), w.fresh("d"), _widest(w)
    kind, suffix = w.pick(["xor", "down"]), f", {width}" if width < 32 else ""
    combined = combine.format(value, f"__shfl_{kind}_sync(lanes, {value}, {d}{suffix})")
    with w.block():
        w.line(f"double {value} = {operand};", essential=True)
        w.line(f"for (int {d} = {width // 2}; {d} > 0; {d} /= 2) {value} = {combined};")
        result = f"({value} * {1 / width:.4f})" if is_sum else f"tanh({value})"
        with w.block(f"if (lane % {width} == 0)" if w.chance(0.4) else ""):
            absorb(w, scope, result)


@construct(1.2, _in_warp)
def vote(w: Writer, scope: Scope) -> None:
    level = scope.level if w.chance(0.5) else Level.WARP
    by_block = ["__syncthreads_count({})", "__syncthreads_or({})", "__syncthreads_and({})"]
    by_warp = ["__popc(__ballot_sync(lanes, {}))", "__any_sync(lanes, {})", "__all_sync(lanes, {})"]
    w.note(f"vote, by {level.name.lower()}")
    form = w.pick(by_block if level == Level.BLOCK else by_warp)
    call = form.format(Expressions(w, scope).condition())
    tally = f"{call} % {SMALL}" if "count" in form or "popc" in form else f"({call} != 0)"
    target = w.pick([k for k in scope.integers if k.is_mutable and k.level >= level])
    with w.block():
        w.line(f"{target.text} = {tally};")
        w.line(f"{variable(w, scope).text} *= 1.0 - 0.07 * {target.text};")


@construct(0.5, _in_warp)
def warp_exchange(w: Writer, scope: Scope) -> None:
    w.note("shared memory between __syncwarp")
    tile, e = _private_tile(w), Expressions(w, scope)
    with w.block():
        w.line(f"{tile.at('t')} = {e.tame()};\n__syncwarp(lanes);", essential=True)
        absorb(w, scope, tile.at(f"min(warp * 32 + {e.index(32)}, threads - 1)"))
        w.line("__syncwarp(lanes);", essential=True)


CONSTRUCTS = (
    *(tiled_loop, tree_reduction, shared_broadcast, shared_slots),
    *(shuffle, masked_shuffle, ballot_shuffle, shuffle_ladder, vote, warp_exchange),
)
