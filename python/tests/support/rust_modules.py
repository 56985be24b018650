"""Which modules of a crate use which, read from its formatted source. A module is the tuple of its path."""

import re

COMMENT_OR_LITERAL = re.compile(r"""//[^\n]*|r\#".*?"\#|r"[^"]*"|'(?:\\.|[^\\'])'|"(?:\\.|[^"\\])*\"""", re.S)
# An inline module's import from the file that it is in.
FROM_OWN_FILE = re.compile(r"^    use super::[^;]+;", re.M)
TESTS = re.compile(r"#\[cfg\(test\)\]\s*mod \w+ \{")
USE = re.compile(r"(pub(?:\([^)]*\))? )?\buse ([^;<]+);")
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


def spelt_out(tree):
    """The paths in a `use`, without braces."""
    group = re.search(r"((?:\w+::)*)\{([^{}]*)\}", tree)
    if group is None:
        return [path.strip() for path in tree.split(",") if path.strip()]
    paths = ",".join(group[1] + path for path in spelt_out(group[2]))
    return spelt_out(tree[: group.start()] + paths + tree[group.end() :])


class Crate:
    def __init__(self, source):
        self.code = {}
        for file in source.rglob("*.rs"):
            *folders, stem = file.relative_to(source).with_suffix("").parts
            if stem not in ("tests", "main"):
                module = tuple(folders) if stem in ("mod", "lib") else (*folders, stem)
                self.code[module] = TESTS.split(FROM_OWN_FILE.sub("", COMMENT_OR_LITERAL.sub("", file.read_text())))[0]
        # For each module, where the names that it imports come from, and the paths that its own code needs.
        self.names = {module: {} for module in self.code}
        self.needed = {module: [] for module in self.code}
        for module in self.code:
            self.read(module)

    def read(self, module):
        body = USE.sub("", self.code[module])
        for is_public, tree in USE.findall(self.code[module]):
            for written in spelt_out(tree):
                path, _, alias = written.partition(" as ")
                parts = path.removesuffix("::self").split("::")
                name = alias or parts[-1]
                self.names[module][name] = self.from_root(module, parts)
                if not is_public or re.search(rf"(?<!mod )(?<![.:\w]){re.escape(name)}\b(?!:[^:])", body):
                    self.needed[module].append(self.names[module][name])
        self.needed[module] += [self.from_root(module, path.split("::")) for path in PATH.findall(body)]

    def from_root(self, module, parts):
        """`None` for a path into another crate."""
        match parts:
            case ["crate", *rest]:
                return tuple(rest)
            case ["self", *rest]:
                return (*module, *rest)
            case ["super", "super", *rest]:
                return self.from_root(module[:-1], ["super", *rest])
            case ["super", *rest]:
                return (*module[:-1], *rest)
        return (*module, *parts) if (*module, parts[0]) in self.code else None

    def home_of(self, path):
        """The module that defines what a path names."""
        module = ()
        for at, name in enumerate(path):
            if (*module, name) in self.code:
                module = (*module, name)
            elif name in self.names[module]:
                source = self.names[module][name]
                return None if source is None else self.home_of(source + path[at + 1 :])
            else:
                break
        return module

    def imports(self):
        return {
            module: {self.home_of(path) for path in paths if path is not None} - {module, None}
            for module, paths in self.needed.items()
        }
