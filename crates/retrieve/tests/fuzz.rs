//! Documentation of any shape, and damaged indexes, are read or refused, and never cause a panic.

use branchwise_retrieve::{DocIndex, Document, Fields, read_documents};
use branchwise_schema::Schema;
use proptest::prelude::*;
use serde_json::{Value, json};

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "$ref", "#/a", "#", "a", "allOf", "anyOf", "properties", "required", "items", "type", "object", "array", "enum", "name",
    "parameters", "schema", "content", "requestBody", "responses", "200", "tags", "function", "api_call", "description",
];

fn any_json() -> impl Strategy<Value = Value> {
    let word = || prop::sample::select(WORDS);
    let leaf = prop_oneof![word().prop_map(Value::from), Just(json!(null)), Just(json!(true)), Just(json!(1))];
    leaf.prop_recursive(5, 60, 5, move |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            3 => prop::collection::vec((word(), inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

fn read(name: &str, text: String) -> branchwise_retrieve::Result<Vec<Document>> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), text).unwrap();
    read_documents(&[folder.path().join(name)], &Fields::default())
}

#[test]
fn deep_or_exploding_yaml_is_refused() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(", "));
    for text in
        [format!("a: {}", "[".repeat(100_000)), format!("a0: &a0 x\n{}", (1..12).map(level).collect::<String>())]
    {
        assert!(read("f.yaml", text).unwrap_err().to_string().contains("f.yaml"));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(0), ..Default::default() })]

    #[test]
    fn documentation_of_any_shape_is_read_or_refused(a in any_json(), b in any_json()) {
        for whole in [
            json!({"openapi": "3.0", "a": a, "paths": {"/": {"get": {"requestBody": {"schema": b}}, "put": b}}}),
            json!([{"name": "f", "parameters": {"a": a, "properties": b}}, b]),
        ] {
            match read("f.json", whole.to_string()) {
                Ok(documents) => for api in documents.iter().filter_map(|document| document.api.as_ref()) {
                    let decoding = Schema::of_arguments(&api.parameters).map(|schema| schema.for_decoding());
                    prop_assert!(decoding.is_ok_and(|schema| schema.is_object() || schema == false) || api.example.is_some());
                },
                Err(error) => prop_assert!(error.to_string().contains("f.json"), "{}", error),
            }
        }
    }

    /// The checksum is made to fit, so that the damage reaches the reader behind it.
    #[test]
    fn a_damaged_index_is_refused_or_can_be_searched(at: usize, byte: u8, cut in prop::option::weighted(0.2, any::<usize>())) {
        static SOUND: std::sync::OnceLock<Vec<u8>> = std::sync::OnceLock::new();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("index");
        let mut bytes = SOUND.get_or_init(|| {
            let vectors = (0..3300).map(|at| (at as f32).powi(2).sin()).collect();
            DocIndex::from_vectors(vec![Document::default(); 1100], vectors).unwrap().save(&path).unwrap();
            std::fs::read(&path).unwrap()
        }).clone();
        let start = 16 + 4 + 32;
        let length = bytes.len();
        bytes[start + at % (length - start)] = byte;
        bytes.truncate(cut.map_or(length, |cut| start + cut % (length - start)));
        let hash = blake3::hash(&bytes[start..]);
        bytes[20..start].copy_from_slice(hash.as_bytes());
        std::fs::write(&path, bytes).unwrap();
        match DocIndex::open(&path) {
            Ok(index) => prop_assert!(index.nearest(&[1.0, 2.0, 3.0], 5, None).unwrap().iter().all(|&(row, _)| row < 1100)),
            Err(error) => prop_assert!(error.to_string().contains("is damaged")),
        }
    }
}
