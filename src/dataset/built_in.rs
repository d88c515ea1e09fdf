//! The prompts and tools that are embedded in the binary, and that flags name as `builtin:NAME`.

const PREFIX: &str = "builtin:";
pub(crate) const PROMPTS: &str = include_str!("../../datasets/prompts.jsonl");
const DATASETS: [(&str, &str); 3] = [
    ("prompts", PROMPTS),
    ("tools", include_str!("../../datasets/tools.jsonl")),
    ("schemas", include_str!("../../datasets/schemas.jsonl")),
];
const TOOLS: [(&str, &str); 1] = [("coding", include_str!("../../datasets/coding-tools.json"))];

pub(crate) fn is_named(typed: &str) -> bool {
    typed.starts_with(PREFIX)
}

/// Its JSON Lines. `None` for any other kind of name, such as a path.
pub(super) fn dataset(typed: &str) -> Result<Option<&'static str>, String> {
    find(typed, &DATASETS)
}

pub(crate) fn tools(typed: &str) -> Result<Option<&'static str>, String> {
    find(typed, &TOOLS)
}

fn find(typed: &str, among: &[(&str, &'static str)]) -> Result<Option<&'static str>, String> {
    let Some(name) = typed.strip_prefix(PREFIX) else { return Ok(None) };
    match among.iter().find(|(known, _)| *known == name) {
        Some(&(_, text)) => Ok(Some(text)),
        None => {
            let names: Vec<String> = among.iter().map(|(known, _)| format!("{PREFIX}{known}")).collect();
            Err(format!("there is no {typed}: write {}", names.join(" or ")))
        }
    }
}
