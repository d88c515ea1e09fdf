//! Reads text from users and servers, and keeps it short and harmless.

use std::collections::HashSet;
use std::hash::Hash;
use std::io;
use std::path::Path;

/// A file in UTF-8, or in UTF-16 with its byte-order mark.
pub(crate) fn read_file(path: &Path) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(&std::fs::read(path)?) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(io::Error::other("it is not text in UTF-8 or UTF-16")),
    }
}

/// Control characters, and those that reorder the text around them or break its line.
pub(crate) fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line with no control characters, so that no escape code reaches a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\r' | '\t' => line.push(' '),
            _ if is_control(character) => line.extend(character.escape_unicode()),
            _ => line.push(character),
        }
    }
    line
}

/// Has `escape` spell one character of whatever a CI runner would obey in a job's log: GitHub Actions' `::`
/// at the start of a line, and its `##[` and Azure Pipelines' `##vso[` anywhere.
pub(crate) fn without_ci_commands(text: &str, escape: fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        if line.trim_start().starts_with("::") {
            safe += &line.replacen(':', &escape(':'), 1);
        } else {
            safe += line;
        }
    }
    for command in ["##[", "##vso["] {
        if safe.contains(command) {
            // The second sign, so that no run of three leaves a pair behind.
            safe = safe.replace(command, &format!("#{}{}", escape('#'), &command[2..]));
        }
    }
    safe
}

/// At most `limit` bytes of `text`, with an ellipsis if some were left out.
pub(crate) fn shortened(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit)])
}

/// Cuts `text` into pieces of at most `limit` bytes, before a space where there is one.
pub(crate) fn pieces(mut text: &str, limit: usize) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut end = text.floor_char_boundary(limit);
        if end == 0 {
            return None;
        }
        if end < text.len()
            && let Some(space @ 1..) = text[..end].rfind(' ')
        {
            end = space;
        }
        let (piece, rest) = text.split_at(end);
        text = rest;
        Some(piece)
    })
}

/// Each once, in the order in which they first appear.
pub(crate) fn distinct<T: Clone + Eq + Hash>(texts: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    texts.filter(|text| seen.insert(text.clone())).collect()
}

/// `a, b, c and 4 more`.
pub(crate) fn listed(items: impl Iterator<Item = String>) -> Option<String> {
    const MAX_LISTED: usize = 6;
    let items: Vec<String> = items.collect();
    let (shown, others) = items.split_at(items.len().min(MAX_LISTED));
    let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    (!shown.is_empty()).then(|| shown.join(", ") + &more)
}

/// Text must not end its cell, or turn into a link, an image or HTML.
pub(crate) fn markdown_escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        if "\\|`*_[]<>&~$".contains(character) {
            escaped.push('\\');
        }
        // GitHub notifies whoever is named after an at sign, unless a word joiner comes between.
        let mentions =
            character == '@' && !escaped.ends_with(char::is_alphanumeric) && !text[at + 1..].starts_with(' ');
        escaped.push(character);
        if mentions {
            escaped.push('\u{2060}');
        }
    }
    // Forums make links of bare addresses.
    escaped.replace("://", "\\://").replace("www.", "www\\.")
}

/// A spreadsheet runs a cell that starts with one of these characters, unless an apostrophe comes first.
pub(crate) fn never_a_formula(cell: &str) -> String {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell.to_owned() }
}

/// One word for a POSIX shell.
pub(crate) fn shell_quoted(word: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_./:,=@%+".contains(letter);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// `1 request`, `2 requests`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_are_shown_not_run() {
        assert_eq!(printable("a\u{1b}[2Jb\nc\u{9b}"), "a\\u{1b}[2Jb c\\u{9b}");
    }

    #[test]
    fn markdown_gets_no_link_and_calls_nobody() {
        assert_eq!(markdown_escaped("http://a www.b @c d@e"), "http\\://a www\\.b @\u{2060}c d@e");
    }

    #[test]
    fn shortening_keeps_whole_characters() {
        assert_eq!(shortened("a🦀b", 3), "a…");
        assert_eq!(shortened("a🦀b", 6), "a🦀b");
    }

    #[test]
    fn no_line_is_a_command_to_a_ci_runner() {
        let escaped = |text| without_ci_commands(text, |character| format!("<{character}>"));
        assert_eq!(escaped("::a::b\n \u{a0}:::c\nd ::e"), "<:>:a::b\n \u{a0}<:>::c\nd ::e");
        assert_eq!(escaped("###[a] b ##vso[c]"), "##<#>[a] b #<#>vso[c]");
        assert_eq!(escaped("### [::1]:8000\n"), "### [::1]:8000\n");
    }
}
