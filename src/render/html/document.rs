//! Wraps the body in a file that can fetch nothing, and can run no script but its own.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::base::text::{is_control, without_ci_commands};

/// These are the only text that is not escaped, and no data ever goes into them.
const STYLE: &str = concat!(include_str!("page.css"), include_str!("chart/chart.css"));
const SCRIPT: &str = include_str!("chart/hover.js");

pub(super) fn document(title: &str, body: Markup) -> String {
    let hash = |text: &str| BASE64_STANDARD.encode(digest(&SHA256, text.as_bytes()));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; base-uri 'none'; form-action \
         'none'",
        hash(STYLE),
        hash(SCRIPT)
    );
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body { (body) script { (PreEscaped(SCRIPT)) } }
        }
    };
    // Control characters are escaped in the whole page at once, so that no section can forget to.
    let page = escape_controls(&page.into_string());
    without_ci_commands(&page, |character| format!("&#{};", u32::from(character))) + "\n"
}

/// Spells out the characters that are invisible, or that reorder the text around them.
fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let is_layout = matches!(character, '\n' | '\t');
        let is_zero_width =
            matches!(character, '\u{61c}' | '\u{200b}' | '\u{200e}'..='\u{200f}' | '\u{feff}');
        if is_zero_width || (is_control(character) && !is_layout) {
            escaped.extend(character.escape_unicode());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
