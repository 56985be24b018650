//! What the tools know of languages: Python, Rust and JavaScript by their syntax trees, and JSON and TOML.

use tree_sitter::{Node, Parser, Tree};

fn parse(path: &str, content: &str) -> Option<Tree> {
    let language = match path.rsplit_once('.')?.1 {
        "py" | "pyi" => tree_sitter_python::LANGUAGE,
        "rs" => tree_sitter_rust::LANGUAGE,
        "js" | "mjs" | "cjs" | "jsx" => tree_sitter_javascript::LANGUAGE,
        _ => return None,
    };
    let mut parser = Parser::new();
    parser.set_language(&language.into()).ok()?;
    parser.parse(content, None)
}

/// All nodes, in the order of the text.
fn nodes(tree: &Tree) -> impl Iterator<Item = Node<'_>> {
    let mut stack = vec![tree.root_node()];
    std::iter::from_fn(move || {
        let node = stack.pop()?;
        let before = stack.len();
        stack.extend(node.children(&mut node.walk()));
        stack[before..].reverse();
        Some(node)
    })
}

/// Where a file's syntax is broken, if it is and the language is known. Python's grammar here also rejects a line
/// within brackets that is indented less than its statement.
pub(super) fn fault(path: &str, content: &str) -> Option<String> {
    let content = content.trim_start_matches('\u{feff}');
    if path.ends_with(".json") {
        return serde_json::from_str::<serde::de::IgnoredAny>(content).err().map(|error| error.to_string());
    } else if path.ends_with(".toml") {
        return content.parse::<toml::Table>().err().map(|error| error.to_string());
    }
    let tree = parse(path, content)?;
    let is_python = path.contains(".py");
    let broken = |node: Node<'_>| (node.is_error() || node.is_missing()).then(|| node.start_position().row);
    let line =
        nodes(&tree).find_map(|node| broken(node).or_else(|| if is_python { misindented(node) } else { None }))?;
    Some(format!("line {}: {}", line + 1, content.lines().nth(line).unwrap_or_default()))
}

/// Python's grammar here accepts an empty block, and statements of one block at different depths. Python does not.
fn misindented(node: Node<'_>) -> Option<usize> {
    ["block", "module"].contains(&node.kind()).then_some(())?;
    let statements: Vec<_> = node.named_children(&mut node.walk()).filter(|child| !child.is_extra()).collect();
    let Some(first) = statements.first() else { return (node.kind() == "block").then(|| node.start_position().row) };
    let column = if node.kind() == "module" { 0 } else { first.start_position().column };
    let starting_lines = statements
        .windows(2)
        .filter(|pair| pair[0].end_position().row < pair[1].start_position().row)
        .map(|pair| &pair[1]);
    [first]
        .into_iter()
        .chain(starting_lines)
        .map(Node::start_position)
        .find(|start| start.column != column)
        .map(|start| start.row)
}

/// The names that a file defines, each with its line from 0.
pub(super) fn definitions(path: &str, content: &str) -> Vec<(String, usize)> {
    let definition = |node: Node<'_>| {
        ["_definition", "_declaration", "_item"].iter().find(|end| node.kind().ends_with(*end))?;
        let name = node.child_by_field_name("name")?;
        Some((content.get(name.byte_range())?.to_owned(), name.start_position().row))
    };
    parse(path, content).iter().flat_map(nodes).filter_map(definition).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn broken_files_are_told_from_sound_ones() {
        for (path, sound, broken) in [
            ("a.py", "def f():\n    # c\n    a = 1; b = 2\n    return (a +\n        b)\n", "def f():\nreturn 1\n"),
            ("a.py", "if a: b\nelse:\n\tc\n", "def f():\n    a = 1\n      b = 2\n"),
            ("a.py", "", "f(1\n"),
            ("a.rs", "fn f() {}", "fn f( {}"),
            ("a.js", "class A { f() {} }", "let = = 1"),
            ("a.json", "{}", "{"),
            ("a.toml", "a = 1", "a = "),
        ] {
            assert_eq!((fault(path, sound), fault(path, broken).is_some()), (None, true), "{broken}");
        }
        assert_eq!(definitions("a.py", "class A:\n    def f(): g()"), [("A".into(), 0), ("f".into(), 1)]);
    }
}
