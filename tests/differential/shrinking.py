"""Make a failing program smaller for as long as it fails in the same way. Works on any program's syntax tree."""

import ast
import copy
import re
import time


def _unparse(tree):
    return ast.unparse(ast.fix_missing_locations(tree)) + "\n"


def _without_statements(tree):
    """Runs of statements, longest first, each with those later ones that need a name which it defined."""
    for block in (node.body for node in reversed(list(ast.walk(tree))) if isinstance(node, ast.If | ast.Module)):
        for length in (8, 3, 1):
            for start in reversed(range(0, len(block), length)):
                yield _drop(tree, block[start : start + length])


def _names(node, context):
    return {name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, context)}


def _drop(tree, doomed):
    lost = set()

    def survivors(block):
        kept = []
        for statement in block:
            if statement not in doomed and isinstance(statement, ast.If):
                kept.append(ast.If(statement.test, survivors(statement.body) or [ast.Pass()], []))
            elif statement in doomed or _names(statement, ast.Load) & lost:
                lost.update(_names(statement, ast.Store))
            else:
                kept.append(statement)
        return kept

    smaller = ast.Module(survivors(tree.body), [])
    return None if lost & {"output", "GPU", "MINS", "INPUTS"} else _unparse(smaller)


def _earlier_outputs(tree):
    text = _unparse(tree)
    for name in re.findall(r"(?m)^(f\d+) = ", text):
        rank = re.search(rf"(?m)^{name}\[(.*?)\]", text)
        if rank and name < re.search(r"(?m)^output = (.*)", text)[1]:
            count = rank[1].count(",") + 1
            region = f"MINS, EXTENTS, LAYOUT = ({[0] * count}, {[17, 9, 3][:count]}, 'dense')"
            yield re.sub(r"(?m)^MINS.*", region, re.sub(r"(?m)^output = .*", f"output = {name}", text))


def _operands(node):
    if isinstance(node, ast.Call):
        return [operand for argument in node.args for operand in getattr(argument, "elts", [argument])]
    return [node.left, node.right] if isinstance(node, ast.BinOp) else []


def _simpler_expressions(tree):
    """Each operation in a definition, replaced by one of its operands; outermost first."""
    for position, statement in enumerate(tree.body):
        target = getattr(statement, "target", None) or getattr(statement, "targets", [None])[0]
        if isinstance(target, ast.Subscript) or getattr(target, "id", "") == "term":
            for index, node in enumerate(ast.walk(statement)):
                for choice in range(len(_operands(node))):
                    yield _replace(tree, position, index, choice)


def _replace(tree, position, index, choice):
    statement = copy.deepcopy(tree.body[position])
    old = list(ast.walk(statement))[index]

    class Replacer(ast.NodeTransformer):
        def visit(self, node):
            return _operands(node)[choice] if node is old else self.generic_visit(node)

    return _unparse(ast.Module([*tree.body[:position], Replacer().visit(statement), *tree.body[position + 1 :]], []))


def _plainer_buffers(tree):
    text = _unparse(tree)
    yield re.sub(r"'(leading|padded|flipped|spaced|transposed)'", "'dense'", text)
    yield re.sub(r"(?<=LAYOUT = \()\[.*?\]", lambda mins: re.sub(r"-?\d+", "0", mins[0]), text)


def _improve(text, step, still_fails, tried, deadline):
    """One sweep of a step. After a success it resumes at the same place in the smaller program's candidates."""
    position = 0
    candidates = list(step(ast.parse(text)))
    while position < len(candidates) and time.monotonic() < deadline:
        candidate = candidates[position]
        if candidate not in tried and still_fails(candidate):
            text, candidates = candidate, list(step(ast.parse(candidate)))
        else:
            position += 1
        tried.add(candidate)
    return text


def shrink(text, still_fails, seconds=120):
    deadline = time.monotonic() + seconds
    text, before = _unparse(ast.parse(text)), None
    tried = {text, None}
    while text != before:
        before = text
        for step in (_without_statements, _earlier_outputs, _plainer_buffers, _simpler_expressions):
            text = _improve(text, step, still_fails, tried, deadline)
    return text
