"""Rewrites of a one-file program that keep its meaning. Each gives the new files, or None where it doesn't apply."""

import ast
import io
import random
import textwrap
import tokenize

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


def _nodes(tree, *kinds):
    return [node for node in ast.walk(tree) if isinstance(node, kinds)]


def _stored(*trees):
    return {name.id for tree in trees for name in _nodes(tree, ast.Name) if isinstance(name.ctx, ast.Store)}


def _rename(tree, names):
    for node in _nodes(tree, ast.Name):
        node.id = names.get(node.id, node.id)
    for node in _nodes(tree, *_DEFINITIONS):
        node.name = names.get(node.name, node.name)
    for node in _nodes(tree, ast.Global, ast.Nonlocal):
        node.names = [names.get(name, name) for name in node.names]
    return {"program.py": ast.unparse(tree)}


def renamed(tree):
    """Variables, functions and classes. Names that are also parameters or members are interfaces, and stay."""
    members = [member for cls in _nodes(tree, ast.ClassDef) for member in cls.body]
    kept = {node.arg for node in _nodes(tree, ast.arg)} | {each.asname or each.name for each in _nodes(tree, ast.alias)}
    kept |= {member.name for member in members if isinstance(member, _DEFINITIONS)} | {"main"}  # tf.app.run() calls it
    kept |= _stored(*(member for member in members if not isinstance(member, _DEFINITIONS)))
    names = sorted((_stored(tree) | {node.name for node in _nodes(tree, *_DEFINITIONS)}) - kept)
    random.Random(len(names)).shuffle(names)
    return _rename(tree, {name: f"n{number}_" for number, name in enumerate(names)})


def _module_imports(tree):
    """`import a` and `import a.b as c`, by the name that they bind."""
    lone = (node for node in tree.body if isinstance(node, ast.Import) and len(node.names) == 1)
    return {n.names[0].asname or n.names[0].name: n for n in lone if n.names[0].asname or "." not in n.names[0].name}


def other_aliases(tree):
    names = {}
    for name, node in _module_imports(tree).items():
        node.names[0].asname = names[name] = f"m{len(names)}_"
    return _rename(tree, names) if names else None


def from_imports(tree):
    """`tf.Session` becomes `Session`, imported from tensorflow."""
    imports, members = _module_imports(tree), {}
    taken = {node.id for node in _nodes(tree, ast.Name)} | {node.arg for node in _nodes(tree, ast.arg)}
    taken |= {node.name for node in _nodes(tree, *_DEFINITIONS, ast.alias)}

    class Shorten(ast.NodeTransformer):
        def visit_Attribute(self, node):
            owner = getattr(node.value, "id", None)
            is_free = owner in imports and isinstance(node.ctx, ast.Load) and node.attr not in taken
            if is_free and members.setdefault(node.attr, owner) == owner:
                return ast.Name(node.attr)
            return self.generic_visit(node)

    Shorten().visit(tree)
    for member, owner in members.items():
        line = ast.ImportFrom(imports[owner].names[0].name, [ast.alias(member)], 0)
        tree.body.insert(tree.body.index(imports[owner]) + 1, line)
    return {"program.py": ast.unparse(tree)} if members else None


def _split(tree):
    """The text up to the last import or definition, and the rest as a function's body."""
    last = max((n for n, node in enumerate(tree.body, 1) if isinstance(node, _DEFINITIONS + _IMPORTS)), default=0)
    head, tail = ast.Module(tree.body[:last], []), ast.Module(tree.body[last:], [])
    if not tail.body or "__main__" in ast.unparse(tail):
        return None
    shared = sorted(_stored(tail) & {name.id for name in _nodes(head, ast.Name)})
    return ast.unparse(head), ast.unparse(ast.Module([ast.Global(shared)] * bool(shared) + tail.body, []))


def into_function(tree):
    if parts := _split(tree):
        return {"program.py": f"{parts[0]}\ndef start_():\n{textwrap.indent(parts[1], '    ')}\nstart_()"}
    return None


def into_class(tree):
    if parts := _split(tree):
        body = textwrap.indent(parts[1], "        ")
        return {"program.py": f"{parts[0]}\nclass Job_:\n    def start_(self):\n{body}\nJob_().start_()"}
    return None


def into_module(tree):
    """Only for whole programs: what a fragment leaves unbound or uncalled means something else in a module."""
    read = {name.id for name in _nodes(tree, ast.Name)}
    bound = _stored(tree) | {node.arg for node in _nodes(tree, ast.arg)} | set(__builtins__)
    bound |= {(getattr(n, "asname", None) or n.name).split(".")[0] for n in _nodes(tree, ast.alias, *_DEFINITIONS)}
    is_whole = read <= bound and all(node.name in read for node in tree.body if isinstance(node, _DEFINITIONS))
    if is_whole and (files := into_function(tree)):
        return {"moved.py": files["program.py"].removesuffix("start_()"), "program.py": "import moved\nmoved.start_()"}
    return None


def spread_out(tree):
    """Inside brackets, a line for each element, at any indentation."""
    chance, text = random.Random(0), ast.unparse(tree) + "\n"
    rows, breaks, depth = text.splitlines(keepends=True), [], 0
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.OP:
            depth += (token.string in "([{") - (token.string in ")]}")
            if depth and token.string in "([{," and "f'" not in token.line and 'f"' not in token.line:
                breaks.append(token.end)
    for row, column in reversed(breaks):
        line = rows[row - 1]
        rows[row - 1] = f"{line[:column]}  # note\n{' ' * chance.randrange(16)}{line[column:]}"
    return {"program.py": "".join(rows)}


REWRITES = (renamed, other_aliases, from_imports, into_function, into_class, into_module, spread_out)
