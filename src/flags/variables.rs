//! The variables of `--vary`, and their combinations.

use serde_json::Value;

use super::checks::refuse;
use super::placeholders::{self, CONCURRENCY, PORT};
use crate::base::error::Result;
use crate::model::record::MatrixPlan;
use crate::model::settings;

const MAX_COMBINATIONS: usize = MatrixPlan::MAX_CONFIGURATIONS;
const FORMS: &str = "write NAME=A,B, or NAME.LABEL=TEXT for one value";

#[derive(Debug)]
pub(super) struct Variable {
    pub name: String,
    pub values: Vec<LabelledValue>,
}

#[derive(Debug, PartialEq)]
pub(super) struct LabelledValue {
    pub label: String,
    pub text: String,
}

/// One value of each variable, under the variable's name.
pub(super) type Combination<'a> = Vec<(&'a str, &'a LabelledValue)>;

/// In the order in which they first appear.
pub(super) fn parse(typed: &[String]) -> Result<Vec<Variable>> {
    let mut variables: Vec<Variable> = Vec::new();
    for text in typed {
        let (name, values) = parse_one(text)?;
        let index = variables.iter().position(|known| known.name == name).unwrap_or(variables.len());
        if index == variables.len() {
            variables.push(Variable { name: name.to_owned(), values: Vec::new() });
        }
        for value in values {
            if variables[index].values.iter().any(|known| known.label == value.label) {
                return refuse(format!(
                    "--vary {name} has {} twice: to measure it more often, use --launches",
                    value.label
                ));
            }
            variables[index].values.push(value);
        }
    }
    Ok(variables)
}

fn parse_one(typed: &str) -> Result<(&str, Vec<LabelledValue>)> {
    let Some((key, text)) = typed.split_once('=') else {
        return refuse(format!("--vary has no `=`: {FORMS}"));
    };
    let (name, label) =
        key.trim().split_once('.').map_or((key.trim(), None), |(name, label)| (name, Some(label)));
    if name.is_empty()
        || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter))
        || label == Some("")
    {
        return refuse(format!("--vary needs a name of letters, digits, _ and -: {FORMS}"));
    }
    if name == PORT || name == CONCURRENCY {
        return refuse(format!(
            "{{{name}}} is filled in without --vary: give the loads with --concurrency, or choose another name"
        ));
    }
    if let Some(label) = label {
        return Ok((name, vec![LabelledValue { label: label.to_owned(), text: text.to_owned() }]));
    }
    let mut values = Vec::new();
    for part in text.split(',').map(str::trim) {
        if part.is_empty() {
            return refuse(format!(
                "--vary {name} has an empty value: give it a label, like --vary {name}.off="
            ));
        }
        if !is_balanced(part) {
            return refuse(format!(
                "--vary {name} has a comma inside a value: give each value a label, like --vary '{name}.a=TEXT'"
            ));
        }
        values.push(LabelledValue { label: part.to_owned(), text: part.to_owned() });
    }
    Ok((name, values))
}

fn is_balanced(text: &str) -> bool {
    let count = |sign: char| text.matches(sign).count();
    count('{') == count('}')
        && count('[') == count(']')
        && count('"').is_multiple_of(2)
        && count('\'').is_multiple_of(2)
}

/// The values of `--vary` for one entry of a profile's table: a list, a table of labels, or one value.
pub(super) fn as_typed(name: &str, values: &Value) -> Result<Vec<String>, String> {
    let items = match values {
        Value::Object(labelled) => {
            return Ok(labelled
                .iter()
                .map(|(label, text)| format!("{name}.{label}={}", settings::as_typed(text)))
                .collect());
        }
        Value::Array(items) => items.iter().map(settings::as_typed).collect::<Vec<_>>(),
        single => return Ok(vec![format!("{name}={}", settings::as_typed(single))]),
    };
    if items.is_empty() || items.iter().any(|item| item.contains(',')) {
        return Err(format!(
            "`vary.{name}` needs values without commas, or a table [vary.{name}] with a label for each"
        ));
    }
    Ok(items.iter().map(|item| format!("{name}={item}")).collect())
}

/// The last variable changes fastest.
pub(super) fn combinations(variables: &[Variable]) -> Result<Vec<Combination<'_>>> {
    let count = variables.iter().map(|variable| variable.values.len()).fold(1, usize::saturating_mul);
    if count > MAX_COMBINATIONS {
        return refuse(format!(
            "--vary makes {count} combinations, past the limit of {MAX_COMBINATIONS}: split the matrix"
        ));
    }
    let mut all = vec![Combination::new()];
    for Variable { name, values } in variables {
        for start in std::mem::take(&mut all) {
            all.extend(values.iter().map(|value| [start.as_slice(), &[(name.as_str(), value)]].concat()));
        }
    }
    Ok(all)
}

/// Fills the values into the texts, and those that a value names in turn. Gives the part of the combination that was used.
pub(super) fn fill<'a>(texts: &mut [&mut String], combination: &Combination<'a>) -> Result<Combination<'a>> {
    let mut used = Vec::new();
    // Each pass fills at least one more level, so only a value that names itself outlasts them.
    for _ in 0..=combination.len() {
        let mut has_changed = false;
        for &(name, value) in combination {
            for text in texts.iter_mut().filter(|text| placeholders::has(text, name)) {
                if placeholders::has(&value.text, name) {
                    return refuse(format!("--vary {name} names itself: take {{{name}}} out of its value"));
                }
                **text = placeholders::fill(text, name, &value.text);
                used.push(name);
                has_changed = true;
            }
        }
        if !has_changed {
            return Ok(combination.iter().copied().filter(|(name, _)| used.contains(name)).collect());
        }
    }
    refuse("the values of --vary name each other in a circle: take one placeholder out")
}
