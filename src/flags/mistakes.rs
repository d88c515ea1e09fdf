//! Words the mistakes in a command line, without repeating a credential.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use regex::Regex;

use super::secrets;
use crate::base::text::printable;
use crate::model::flag_policy::{self, Secrecy};

/// The message for an error in `arguments`, in lines that are safe to show.
pub(crate) fn describe_mistake(mut error: clap::Error, arguments: &[OsString]) -> String {
    if is_stray_value(&error) {
        return "error: there is a value without a flag. The flag before it takes one value or none, \
                and a value that has spaces needs quotes\n\nFor more information, try '--help'.\n"
            .to_owned();
    }
    hide_secret_value(&mut error);
    let message = secrets::in_arguments(arguments).redact(&error.render().to_string());
    message.lines().map(|line| printable(line) + "\n").collect()
}

/// A warning for each list of lengths that looks like one number with a comma, as `8,192` does.
pub(crate) fn doubtful_lengths(arguments: &[OsString]) -> Vec<String> {
    let typed: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let list = Regex::new(r"(--input-tokens|--max-tokens|--depth)[ =]([1-9]\d{0,2}),(\d{3})(?: |$)")
        .expect("the pattern is valid");
    let warning = |found: regex::Captures<'_>| {
        let (_, [flag, thousands, rest]) = found.extract();
        let whole: u32 = format!("{thousands}{rest}").parse().ok()?;
        (rest.starts_with('0') || whole.is_multiple_of(1024))
            .then(|| format!("{flag} {thousands},{rest} is a list of two lengths. For one, write {whole}."))
    };
    list.captures_iter(&typed.join(" ")).filter_map(warning).collect()
}

/// A word that belongs to no flag is often a credential that lost its quotes, so the message does not quote it.
fn is_stray_value(error: &clap::Error) -> bool {
    let is_value = matches!(error.get(ContextKind::InvalidArg), Some(ContextValue::String(word)) if !word.starts_with('-'));
    error.kind() == ErrorKind::UnknownArgument && is_value
}

/// In a value that cannot be parsed, a secret cannot be told from the rest.
fn hide_secret_value(error: &mut clap::Error) {
    let Some(ContextValue::String(usage)) = error.get(ContextKind::InvalidArg) else { return };
    let flag = usage.trim_start_matches('-').split(' ').next().unwrap_or_default();
    let may_hold_secret = flag_policy::find(flag).is_some_and(|policy| policy.secrecy != Secrecy::Public);
    // Clap takes an empty value to mean that none was given.
    if may_hold_secret
        && let Some(ContextValue::String(value)) = error.get(ContextKind::InvalidValue)
        && !value.is_empty()
    {
        error.insert(ContextKind::InvalidValue, ContextValue::String("…".to_owned()));
    }
}
