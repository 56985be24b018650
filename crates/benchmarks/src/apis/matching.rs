//! Whether an answer makes a documented call, by its syntax tree (Patil et al. 2023).

use std::collections::BTreeSet;

use tree_sitter::{Node, Parser};

/// A call: what is called, and the texts among its arguments. Whether those have keywords makes no difference.
#[derive(Debug, PartialEq)]
struct Call {
    function: String,
    texts: BTreeSet<String>,
}

/// A document's call.
pub(super) struct Documented {
    squeezed: String,
    /// Absent if the documentation gives something else than a call with a text in it, such as a shell command.
    call: Option<Call>,
}

fn squeeze(text: &str) -> String {
    text.replace(char::is_whitespace, "").replace('"', "'").replace('\\', "")
}

/// Every call in some Python, outer ones first. The parser goes on past what it cannot read.
fn calls(source: &str) -> Vec<Call> {
    let mut parser = Parser::new();
    let tree = parser.set_language(&tree_sitter_python::LANGUAGE.into()).ok().and_then(|()| parser.parse(source, None));
    let text = |node: Node<'_>| source.get(node.byte_range()).unwrap_or_default();
    let read = |node: Node<'_>| {
        let function = node.child_by_field_name("function")?;
        let arguments = node.child_by_field_name("arguments")?;
        let values =
            children(arguments).into_iter().map(|argument| argument.child_by_field_name("value").unwrap_or(argument));
        let texts =
            values.filter(|value| value.kind() == "string").map(|value| text(value).trim_matches(['\'', '"']).into());
        Some(Call { function: squeeze(text(function)), texts: texts.collect() })
    };
    let mut found = Vec::new();
    let mut stack = Vec::from_iter(tree.as_ref().map(|tree| tree.root_node()));
    while let Some(node) = stack.pop() {
        if node.kind() == "call" {
            found.extend(read(node));
        }
        stack.extend(children(node).into_iter().rev());
    }
    found
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).collect()
}

impl Documented {
    pub(super) fn new(call: &str) -> Self {
        Self { squeezed: squeeze(call), call: calls(call).into_iter().find(|call| !call.texts.is_empty()) }
    }
}

/// The call in an answer. Gorilla writes it between the labels `api_call` and `api_provider`, with escaped quotes.
fn extract(answer: &str) -> String {
    let labelled = answer.split_once("api_call").map(|(_, rest)| rest.split("api_provider").next().unwrap_or(rest));
    let call = labelled.map_or(answer, |rest| rest.split_once(':').map_or(rest, |parts| parts.1));
    let call = call.replace("\\n", "\n").replace('\\', "");
    call[..call.rfind(')').map_or(call.len(), |end| end + 1)].trim_start_matches([' ', '\n', '\'', '"', '`']).into()
}

/// The positions of the documents whose call an answer makes: those that it repeats exactly, or else those of the
/// same function of whose texts it has all, and the most.
pub(super) fn matches(answer: &str, documented: &[Documented]) -> Vec<usize> {
    let whole = squeeze(answer);
    let code = extract(answer);
    let squeezed = squeeze(&code);
    let made = calls(&code);
    let rank = |entry: &Documented| match &entry.call {
        _ if entry.squeezed == whole || entry.squeezed == squeezed => Some(usize::MAX),
        Some(call) => made
            .iter()
            .any(|own| own.function == call.function && own.texts.is_superset(&call.texts))
            .then_some(call.texts.len()),
        None => None,
    };
    let best = documented.iter().filter_map(rank).max();
    (0..documented.len()).filter(|&position| best.is_some() && rank(&documented[position]) == best).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_match_by_function_and_texts() {
        let documented = [
            "torch.hub.load(repo_or_dir='pytorch/vision', model='vgg13', pretrained=True)",
            "pipeline('translation')",
            "pipeline('translation', model='t5')",
            "mlagents-learn run.yaml --resume",
        ];
        let documented = documented.map(Documented::new);
        for (answer, expected) in [
            (r#"{'api_call': \"m = torch.hub.load(\'pytorch/vision\', 'vgg13')\", 'api_provider': 'x'}"#, &[0][..]),
            ("torch.hub.load('pytorch/vision', 'vgg13_bn')", &[]),
            ("hub.load('pytorch/vision', 'vgg13')", &[]),
            ("print(pipeline(task=\"translation\", model='t5', device=0))", &[2]),
            ("pipeline('translation', device=0)", &[1]),
            ("mlagents-learn run.yaml  --resume", &[3]),
            ("", &[]),
        ] {
            assert_eq!(matches(answer, &documented), expected, "{answer}");
        }
    }
}
