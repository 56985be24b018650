//! Whether calls are among a question's accepted answers, by the leaderboard's rules.
//!
//! An accepted call has a list of values for each argument, among which an empty text means that it may be left out.

use branchwise_agent::ToolCall;
use branchwise_task::Table;
use serde_json::{Value, json};

/// A function's name, and the accepted values of its arguments.
pub(super) type Accepted = (String, Table);

/// Each accepted call must be made once, in any order.
pub(super) fn all_match(calls: &[ToolCall], accepted: &[Accepted]) -> bool {
    // A call may suit several, so one that is taken may have to move on to another (Kuhn's matching).
    fn assign(call: usize, suits: &[Vec<bool>], taken_by: &mut [Option<usize>], tried: &mut [bool]) -> bool {
        for place in 0..taken_by.len() {
            if suits[call][place]
                && !std::mem::replace(&mut tried[place], true)
                && taken_by[place].is_none_or(|other| assign(other, suits, taken_by, tried))
            {
                taken_by[place] = Some(call);
                return true;
            }
        }
        false
    }
    let row = |call: &ToolCall| {
        accepted.iter().map(|(name, values)| *name == call.tool && has_values(&call.arguments, values)).collect()
    };
    let suits: Vec<Vec<bool>> = calls.iter().map(row).collect();
    let mut taken_by = vec![None; accepted.len()];
    calls.len() == accepted.len()
        && (0..calls.len()).all(|call| assign(call, &suits, &mut taken_by, &mut vec![false; accepted.len()]))
}

fn options(values: &Value) -> &[Value] {
    branchwise_input::items(values)
}

fn has_values(given: &Table, accepted: &Table) -> bool {
    let is_met = |(name, values): (&String, &Value)| match given.get(name) {
        Some(value) => options(values).iter().any(|option| is_like(value, option)),
        None => options(values).contains(&json!("")),
    };
    given.keys().all(|name| accepted.contains_key(name)) && accepted.iter().all(is_met)
}

fn is_like(value: &Value, option: &Value) -> bool {
    let plain =
        |text: &str| text.to_lowercase().replace([' ', ',', '.', '/', '-', '_', '*', '^'], "").replace('\'', "\"");
    match (value, option) {
        (Value::String(value), Value::String(option)) => plain(value) == plain(option),
        (Value::Number(value), Value::Number(option)) => value.as_f64() == option.as_f64(),
        (Value::Array(values), Value::Array(options)) => {
            values.len() == options.len() && values.iter().zip(options).all(|(value, option)| is_like(value, option))
        }
        (Value::Object(fields), Value::Object(accepted)) => has_values(fields, accepted),
        _ => value == option,
    }
}

/// The first accepted value of each argument that has one.
pub(super) fn first_values(accepted: &Table) -> Value {
    fn plain(option: &Value) -> Value {
        match option {
            Value::Object(accepted) => first_values(accepted),
            Value::Array(items) => items.iter().map(plain).collect(),
            other => other.clone(),
        }
    }
    let first = |(name, values): (&String, &Value)| {
        Some((name.clone(), plain(options(values).iter().find(|option| *option != "")?)))
    };
    Value::Object(accepted.iter().filter_map(first).collect())
}

#[cfg(test)]
mod tests {
    use branchwise_input::to_table;

    use super::*;

    #[test]
    fn values_order_and_optional_arguments_follow_the_rules() {
        let accepted =
            [json!({"city": ["New York", "Oslo"], "days": ["", 1]}), json!({"city": ["New York"], "days": ["", 1]})];
        let accepted = accepted.map(|values| ("weather".to_owned(), to_table(values)));
        let right = |calls: &[Value]| {
            all_match(
                &Vec::from_iter(calls.iter().map(|arguments| ToolCall::new("weather", arguments.clone()))),
                &accepted,
            )
        };
        let york = json!({"city": "new-york", "days": 1.0});
        let oslo = json!({"city": "Oslo"});
        assert!(right(&[york.clone(), oslo.clone()]) && right(&[oslo.clone(), york.clone()]));
        for wrong in [json!({"city": "Oslo", "days": 2}), json!({"city": "Oslo", "unit": "C"}), json!({"days": 1})] {
            assert!(!right(&[york.clone(), wrong]));
        }
        assert!(!right(&[york]) && !right(&[oslo.clone(), oslo]));
    }
}
