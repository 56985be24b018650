use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{References, Schema};

/// Each case is a property's schema, values that it allows, and values that it does not.
#[test]
fn schemas_as_specifications_write_them() {
    let cases = json!([
        [{"type": "float"}, [2.5], ["x"]],
        [{"type": "STRING"}, ["x"], [1]],
        [{"type": "dict"}, [{"team": "blue"}], [[]]],
        [{"type": "any"}, [0.5, [1], {"a": 1}], []],
        [{"type": "array", "items": {"type": "string"}, "enum": ["a"]}, [["a"]], [["b"], "a"]],
        [{"type": "integer", "minimum": i64::MIN, "maximum": "9223372036854775807"}, [1187654321098765432_i64], [0.5]],
        [{"type": "integer", "minimum": 0, "exclusiveMinimum": true}, [1], [0]],
        [{"type": "string", "enum": ["a"], "nullable": "true"}, ["a", null], ["b"]],
        [{"type": "string", "pattern": "^(?!-)[a-z-]+$"}, ["a-b"], ["-a"]],
        [{"type": "array", "items": [{"type": "number"}, {"type": "string"}]}, [[1, "a"]], [["a", 1]]],
        [{"type": "array", "uniqueItems": true}, [Vec::from_iter(0..20)], [[1, 1]]],
        [{"properties": {"id": {"readOnly": true}}, "allOf": [{"required": ["id"]}]}, [{}], [{"id": 1}]],
        [{"allOf": [{"properties": {"n": {"minimum": 1}}}, {"properties": {"n": {"type": "integer"}}}]},
         [{"n": 1}], [{"n": 0}, {"n": "1"}]],
        [{"properties": {"cents": {}}, "required": ["cents"], "oneOf": [{"required": ["card"]}, {"required": ["bank"]}]},
         [{"cents": 5, "card": "x"}], [{"cents": 5}, {"card": "x"}, {"cents": 5, "card": "x", "bank": "y"}]],
        [{"$ref": "#/definitions/list"}, [{"next": {"next": {"next": {"next": {"next": {"next": {}}}}}}}],
         [{"next": {"next": {"next": {"next": {"next": {"next": 1}}}}}}]],
    ]);
    let list = json!({"type": "object", "properties": {"next": {"$ref": "#/definitions/list"}}});
    for case in cases.as_array().unwrap() {
        let documented = json!({"properties": {"it": case[0]}, "definitions": {"list": list}});
        let schema = Schema::of_arguments(&documented).unwrap();
        for good in case[1].as_array().unwrap().iter().map(|value| json!({"it": value})) {
            assert_eq!(schema.check(&good), Ok(()), "{}", case[0]);
            assert!(jsonschema::is_valid(&schema.for_decoding(), &good), "{good} cannot be written under {}", case[0]);
        }
        for bad in case[2].as_array().unwrap() {
            assert!(schema.check(&json!({"it": bad})).is_err(), "{bad} passes {}", case[0]);
        }
        assert!(schema.check(&json!({"invented": 1})).is_err());
    }
}

#[test]
fn a_number_that_lost_digits_is_refused() {
    let schema = Schema::of_arguments(&json!({"required": ["n"]})).unwrap();
    let check = |number: &str| schema.check(&serde_json::from_str(&format!("{{\"n\": {number}}}")).unwrap());
    assert!(
        check("123456789012345678901234").is_err() && check("6.02e23").is_ok() && check("18446744073709551615").is_ok()
    );
}

#[test]
fn references_that_lead_nowhere_or_elsewhere_are_named() {
    for (reference, cause) in [("#/nothing", "leads nowhere"), ("other.json#/a", "another file"), ("#/a", "circle")] {
        let error = References::standard(&json!({"properties": {"x": {"$ref": reference}}, "a": {"$ref": "#/a"}}));
        assert!(error.as_ref().is_err_and(|error| error.contains(cause)), "{error:?}");
    }
}

fn any_schema() -> impl Strategy<Value = Value> {
    let leaves = json!([{"type": "integer"}, {"type": "number"}, {"type": ["string", "null"]}, {"minimum": 1},
                        {"minimum": 2}, {"maximum": 1}, {"enum": [1, "a"]}, {"const": 2}, {"required": ["a"]}, {}]);
    prop::sample::select(leaves.as_array().unwrap().clone()).prop_recursive(3, 12, 3, |inner| {
        let keyword = prop::sample::select(vec!["allOf", "anyOf", "oneOf"]);
        prop_oneof![
            (keyword, prop::collection::vec(inner.clone(), 1..4)).prop_map(|(key, parts)| json!({key: parts})),
            inner.prop_map(|schema| json!({"properties": {"a": schema}})),
        ]
    })
}

proptest! {
    #[test]
    fn joining_parts_keeps_the_meaning(schema in any_schema()) {
        let standard = References::standard(&schema).unwrap();
        for value in json!([0, 1, 2, 1.5, "a", null, {}, {"a": 1}, {"a": 2}, {"a": {"a": "a"}}]).as_array().unwrap() {
            // A property that nothing can meet is read as one that is not sent.
            let is_exact = !standard.to_string().contains(r#""a":false"#);
            prop_assert!(!is_exact || jsonschema::is_valid(&standard, value) == jsonschema::is_valid(&schema, value), "{value}");
        }
    }
}
