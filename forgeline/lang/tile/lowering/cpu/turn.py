"""One turn of a parallel loop. Operations of one shape that follow each other share a loop nest."""

from __future__ import annotations

from forgeline.ir import stmt as s
from forgeline.ir.expr import Expr
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cpu import sinks
from forgeline.lang.tile.lowering.cpu.elements import Elements, Tiles
from forgeline.lang.tile.lowering.cpu.fusion import fused_values
from forgeline.lang.tile.lowering.cpu.nests import nest, sources_of
from forgeline.lang.tile.lowering.cpu.prefetch import Lookahead
from forgeline.lang.tile.lowering.cpu.product import multiply, result_tile
from forgeline.lang.tile.lowering.cpu.sinks import Copy, Sink
from forgeline.lang.tile.lowering.cpu.workspace import Temporary
from forgeline.lang.tile.lowering.grid import serial_loops
from forgeline.lang.tile.lowering.uses import is_in_place


def lower_turn(loop: p.Loop, tiles: Tiles) -> s.Block:
    return _Body(tiles, fused_values(loop, tiles.uses), loop).lowered(loop.body)


class _Body:
    def __init__(self, tiles: Tiles, fused: set[str], loop: p.Loop | None) -> None:
        """`loop` is the one whose body this is, unless it is a branch."""
        self._tiles, self._fused = tiles, fused
        self._lookahead = loop and Lookahead(tiles, loop)
        self._statements: list[s.Stmt] = []
        self._waiting: list[Sink] = []  # For others that can share their nest.

    def lowered(self, body: p.Operations) -> s.Block:
        for op in body:
            self._operation(op)
        self._flush()
        return tuple(self._statements)

    def _inner(self, body: p.Operations, loop: p.Loop | None = None) -> s.Block:
        return _Body(self._tiles, self._fused, loop).lowered(body)

    def _flush(self) -> None:
        if self._waiting:
            hints = self._lookahead.sinks(self._waiting) if self._lookahead else []
            self._statements += nest(self._tiles, self._waiting + hints)
        self._waiting = []

    def _operation(self, op: p.Operation) -> None:
        match op:
            case p.Map() | p.Load() if op.result.name in self._fused:
                self._tiles.fused[op.result.name] = op
            case p.Map() | p.Load() | p.Take() if not op.result.shape:
                self._scalar(op)
            case p.Map() | p.Load():
                self._add(sinks.Keep(op))
            case p.Take():
                self._flush()
                self._add(sinks.Keep(op))
            case p.Store():
                self._add(sinks.Write(op))
            case p.Check():
                self._add(sinks.Verify(op))
            case p.Reduce():
                self._add(sinks.Total(op))
            case p.Scan():
                self._add(sinks.Accumulate(op))
            case _:
                self._flush()
                self._statements += self._compound(op)

    def _compound(self, op: p.Operation) -> s.Block:
        match op:
            case p.Dot():
                result = self._tiles.stored.get(op.result.name) or result_tile(self._tiles, op)
                self._tiles.stored[op.result.name] = result
                return multiply(self._tiles, op, result)
            case p.Loop():
                return self._loop(op)
            case p.If():
                return self._branch(op)
            case p.Print():
                return (s.Print(op.message),)
        raise TypeError(op)

    def _scalar(self, op: p.Map | p.Load | p.Take) -> None:
        totals = {sink.totals.name for sink in self._waiting if sink.totals}
        if not isinstance(op, p.Map) or not totals.isdisjoint(op.expr.free):
            self._flush()
        self._statements.append(s.Let(op.result.name, Elements(self._tiles, {}).computed(op)))

    def _add(self, sink: Sink) -> None:
        if self._waiting and not self._can_share(sink):
            self._flush()
        self._waiting.append(sink)

    def _can_share(self, sink: Sink) -> bool:
        waiting, first = self._waiting, self._waiting[0]
        if set(sink.shape) != set(first.shape) or sink.most_lanes != first.most_lanes:
            return False
        if isinstance(sink, sinks.Write) and sink.shape[-1:] != first.shape[-1:]:
            return False  # It is better walked along another axis.
        if any(each.totals in sources_of(self._tiles, [sink]).stored for each in waiting):
            return False
        earlier, own = self._accesses(waiting), self._accesses([sink])
        for a, b in ((a, b) for a in earlier for b in own if self._tiles.uses.may_alias(a.array.name, b.array.name)):
            if isinstance(a, p.Store) or (isinstance(b, p.Store) and not is_in_place(a, b)):
                return False
        return True

    def _accesses(self, group: list[Sink]) -> list[p.Load | p.Store]:
        return [*sources_of(self._tiles, group).loads, *(sink.access for sink in group if sink.access)]

    def _copy(self, value: p.Value, tile: Temporary, *, keeps_rest: bool = False) -> s.Block:
        return nest(self._tiles, [Copy(value.element, value.shape, tile, keeps_rest=keeps_rest)])

    def _found_in(self, value: p.Value, tile: Temporary) -> s.Block:
        self._tiles.stored[value.name] = tile
        return () if value.shape else (s.Let(value.name, tile.load()),)

    def _loop(self, loop: p.Loop) -> s.Block:
        places = {carry: self._carried_tile(loop, carry) for carry in loop.carries}
        before = [stmt for carry, tile in places.items() for stmt in self._copy(carry.initial, tile)]
        body = [stmt for carry, tile in places.items() for stmt in self._found_in(carry.value, tile)]
        body += [*self._inner(loop.body, loop), *self._updates(places)]
        after = [stmt for carry, tile in places.items() for stmt in self._found_in(carry.result, tile)]
        return (*before, *serial_loops(loop.ranges, tuple(body)), *after)

    def _carried_tile(self, loop: p.Loop, carry: p.Carry) -> Temporary:
        """A product adds to a carried tile in its place, if nothing reads the old value later."""
        tiles, uses = self._tiles, self._tiles.uses
        point = uses.definitions.get(carry.update.name)
        dot = point and point.operation
        if (
            point
            and isinstance(dot, p.Dot)
            and any(op is dot for op in loop.body)
            and dot.result.name not in tiles.stored
        ):
            is_last = all(each.time <= point.time for each in uses.evaluations(carry.value, self._fused))
            operands = {dot.left.name, dot.right.name}
            is_operand = not operands.isdisjoint(uses.followers(carry.value, self._fused))
            if is_last and not is_operand and carry.initial.shape == carry.value.shape:
                tiles.stored[dot.result.name] = result_tile(tiles, dot)
                return tiles.stored[dot.result.name]
        return tiles.workspace.tile(carry.value)

    def _updates(self, places: dict[p.Carry, Temporary]) -> list[s.Stmt]:
        """They take effect at once, so a tile is written only when no other update has yet to read it."""
        tiles = self._tiles
        waiting = {carry: carry.update for carry, tile in places.items() if tiles.stored.get(carry.update.name) != tile}
        statements: list[s.Stmt] = []
        last: list[s.Stmt] = []

        def is_read(carry: p.Carry) -> bool:
            others: list[Expr] = [update.element for other, update in waiting.items() if other is not carry]
            return any(each.shape and tiles.stored[each.name] == places[carry] for each in tiles.sources(others).stored)

        while waiting:
            carry = next((each for each in waiting if not is_read(each)), next(iter(waiting)))
            keeps_rest, update = carry.initial.shape != carry.value.shape, carry.update
            if is_read(carry):
                statements += self._copy(update, aside := tiles.workspace.tile(update))
                update = p.Value(tiles.workspace.fresh(update.name), update.type, update.shape)
                tiles.uses.values[update.name], tiles.stored[update.name] = update, aside
                last += self._copy(update, places[carry], keeps_rest=keeps_rest)
            else:
                statements += self._copy(update, places[carry], keeps_rest=keeps_rest)
            del waiting[carry]
        return statements + last

    def _branch(self, branch: p.If) -> s.Block:
        places = {merge: self._merged_tile(branch, merge) for merge in branch.merges}
        then = self._inner(branch.then)
        then += tuple(stmt for merge, tile in places.items() for stmt in self._merge(merge.then, tile))
        otherwise = self._inner(branch.otherwise)
        otherwise += tuple(stmt for merge, tile in places.items() for stmt in self._merge(merge.otherwise, tile))
        after = [stmt for merge, tile in places.items() for stmt in self._found_in(merge.result, tile)]
        return (s.If(branch.condition, then, otherwise), *after)

    def _merge(self, value: p.Value, tile: Temporary) -> s.Block:
        """The tile may be a carried one, whose other elements must last."""
        return () if self._tiles.stored.get(value.name) == tile else self._copy(value, tile, keeps_rest=True)

    def _merged_tile(self, branch: p.If, merge: p.Merge) -> Temporary:
        """A tile that one branch leaves as it is, and that nothing else needs, is changed in its place by the other."""
        tiles, uses = self._tiles, self._tiles.uses
        end = uses.definitions[merge.result.name]
        others = {value.name for each in branch.merges if each is not merge for value in (each.then, each.otherwise)}
        for value in (merge.otherwise, merge.then) if merge.result.shape else ():
            tile = tiles.stored.get(value.name)
            is_own = sum(each == tile for each in tiles.stored.values()) == 1 and value.shape == merge.result.shape
            if tile and is_own and len(uses.definitions[value.name].loops) == len(end.loops):
                is_last = all(each.time <= end.time for each in uses.evaluations(value, self._fused))
                if is_last and others.isdisjoint(uses.followers(value, self._fused)):
                    return tile
        return tiles.workspace.tile(merge.result)
