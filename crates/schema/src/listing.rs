//! All the values that a schema allows, where they are few.

use serde_json::{Map, Value};

const MOST_VALUES: usize = 4096;

/// `None` if they are not listed, or too many. It is for a schema [for decoding](crate::Schema::for_decoding), whose
/// objects have only the properties that they name.
pub fn listed_values(schema: &Value) -> Option<Vec<Value>> {
    let values = if let Some(only) = schema.get("const") {
        vec![only.clone()]
    } else if let Some(listed) = schema["enum"].as_array() {
        listed.clone()
    } else if let Some(options) = schema["anyOf"].as_array() {
        options.iter().map(listed_values).collect::<Option<Vec<_>>>()?.concat()
    } else {
        match schema["type"].as_str()? {
            "null" => vec![Value::Null],
            "boolean" => vec![false.into(), true.into()],
            "integer" if schema.get("multipleOf").is_none() => {
                let range = schema["minimum"].as_i64()?..=schema["maximum"].as_i64()?;
                range.take(MOST_VALUES + 1).map(Value::from).collect()
            }
            "object" if schema["additionalProperties"] == false => objects(schema)?,
            _ => return None,
        }
    };
    (values.len() <= MOST_VALUES).then_some(values)
}

fn objects(schema: &Value) -> Option<Vec<Value>> {
    let mut objects = vec![Map::new()];
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let values = listed_values(property)?;
        if objects.len() * values.len() > MOST_VALUES {
            return None;
        }
        let is_required = schema["required"].as_array().is_some_and(|required| required.iter().any(|key| key == name));
        let mut longer = if is_required { Vec::new() } else { objects.clone() };
        for object in &objects {
            for value in &values {
                let mut with_value = object.clone();
                with_value.insert(name.clone(), value.clone());
                longer.push(with_value);
            }
        }
        objects = longer;
    }
    Some(objects.into_iter().map(Value::Object).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Schema;

    #[test]
    fn each_combination_is_listed_once_and_meets_the_schema() {
        let properties = json!({"door": {"enum": ["red", "blue"]}, "floor": {"type": "integer", "minimum": 1, "maximum": 3},
                                "knock": {"type": "boolean"}});
        let schema = Schema::of_arguments(&json!({"properties": properties, "required": ["door", "floor"]})).unwrap();
        let values = listed_values(&schema.for_decoding()).unwrap();
        let distinct: std::collections::BTreeSet<_> = values.iter().map(Value::to_string).collect();
        assert_eq!([values.len(), distinct.len()], [2 * 3 * 3; 2]);
        assert!(values.iter().all(|value| schema.check(value).is_ok()));
    }

    #[test]
    fn free_text_and_wide_ranges_are_not_listed() {
        assert_eq!(listed_values(&json!({"type": "string"})), None);
        assert_eq!(listed_values(&json!({"type": "integer", "minimum": 0, "maximum": i64::MAX})), None);
    }
}
