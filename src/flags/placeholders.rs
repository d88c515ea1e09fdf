//! `{NAME}` in a flag's value. Other braces, as in JSON or `${HOME}`, stay as they are.

pub(super) const PORT: &str = "port";
pub(super) const CONCURRENCY: &str = "concurrency";

/// Stands in for `{port}`, which no URL may have.
pub(super) const ANY_PORT: &str = "65535";

pub(super) fn with_any_port(url: &str) -> String {
    fill(url, PORT, ANY_PORT)
}

pub(super) fn has(text: &str, name: &str) -> bool {
    places(text, name).next().is_some()
}

pub(super) fn fill(text: &str, name: &str, value: &str) -> String {
    let mut filled = String::new();
    let mut copied = 0;
    for at in places(text, name) {
        filled += &text[copied..at];
        filled += value;
        copied = at + name.len() + "{}".len();
    }
    filled + &text[copied..]
}

fn places(text: &str, name: &str) -> impl Iterator<Item = usize> {
    let starts: Vec<usize> = text.match_indices(&format!("{{{name}}}")).map(|(at, _)| at).collect();
    starts.into_iter().filter(|&at| !text[..at].ends_with('$'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_placeholder_is_filled() {
        let command = r#"x ${n} {n}{n} '{"k":{n}}' {nn} {{.Id}} {a,b}"#;
        assert_eq!(fill(command, "n", "3"), r#"x ${n} 33 '{"k":3}' {nn} {{.Id}} {a,b}"#);
        assert!(!has("${port} {ports}", PORT));
    }
}
