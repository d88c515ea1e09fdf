//! A tolerant reader of Prometheus and OpenMetrics text. It is written by hand because the crates for
//! this do not take both colons in names and a bad line among good ones.

use std::collections::BTreeMap;

use crate::model::record::Series;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct PrometheusPage {
    pub series: Vec<Series>,
    /// Lines with a wanted name that could not be read.
    pub unparsed_lines: u64,
}

/// Only lines with a `wanted` name are read past that name. NaN and infinities are left out.
pub(crate) fn parse(page: &str, wanted: impl Fn(&str) -> bool) -> PrometheusPage {
    let mut parsed = PrometheusPage::default();
    for line in page.trim_start_matches('\u{feff}').lines().map(str::trim_start) {
        let (name, rest) = line.split_at(line.find(['{', ' ', '\t']).unwrap_or(line.len()));
        if name.starts_with('#') || !wanted(name) {
            continue;
        }
        match labels_and_value(rest) {
            Some((labels, value)) if value.is_finite() => {
                parsed.series.push(Series { name: name.to_owned(), labels, value });
            }
            Some(_) => {}
            None => parsed.unparsed_lines += 1,
        }
    }
    parsed
}

/// Parses what follows a series' name. A timestamp or an exemplar after the value is ignored.
fn labels_and_value(text: &str) -> Option<(BTreeMap<String, String>, f64)> {
    let mut labels = BTreeMap::new();
    let mut rest = text.trim_start();
    if let Some(inside) = rest.strip_prefix('{') {
        rest = inside;
        loop {
            rest = rest.trim_start_matches([',', ' ', '\t']);
            if let Some(after) = rest.strip_prefix('}') {
                rest = after;
                break;
            }
            let (name, quoted) = rest.split_once('=')?;
            let (value, after) = unquote(quoted.trim_start().strip_prefix('"')?)?;
            labels.insert(name.trim_end().to_owned(), value);
            rest = after;
        }
    }
    Some((labels, rest.split_whitespace().next()?.parse().ok()?))
}

/// The text up to the closing quote, and what follows that.
fn unquote(text: &str) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut letters = text.chars();
    loop {
        match letters.next()? {
            '"' => return Some((value, letters.as_str())),
            '\\' => match letters.next()? {
                'n' => value.push('\n'),
                escaped => value.push(escaped),
            },
            letter => value.push(letter),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn odd_but_valid_lines_are_read_and_broken_ones_counted() {
        let page = "\u{feff}# TYPE a:b counter\r\na:b 1e3\r\n\n  a:b{x=\"1,2=}\" , y = \"\\\"\",} +2 1700000000 # {id=\"7\"} 1\n\
                    a:b NaN\na:b +Inf\na:b{x=\"open 3\na:b\nother{ 4";
        let parsed = parse(page, |name| name == "a:b");
        let expected =
            [Series::new("a:b", 1000.0), Series::new("a:b", 2.0).labelled("x", "1,2=}").labelled("y", "\"")];
        assert_eq!(parsed, PrometheusPage { series: expected.into(), unparsed_lines: 2 });
    }

    fn any_series() -> impl Strategy<Value = Series> {
        let labels = prop::collection::btree_map("[a-z_]{1,6}", "[ -~\né🦀]{0,12}", 0..4);
        ("[a-z][a-z_:]{0,12}", labels, prop::num::f64::NORMAL).prop_map(|(name, labels, value)| Series {
            name,
            labels,
            value,
        })
    }

    fn page_line(series: &Series, suffix: &str) -> String {
        let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels: String =
            series.labels.iter().map(|(name, value)| format!("{name}=\"{}\",", escape(value))).collect();
        format!("{}{{{labels}}} {:e}{suffix}\n", series.name, series.value)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn whatever_is_written_is_read_back_among_any_junk(
            all in prop::collection::vec((any_series(), "[{}\"\\\\#=,X é]{0,20}"), 0..8),
            suffix in prop::sample::select(vec!["", " 1700000000000", " # {trace=\"a\"} 0.5", "\r"]),
        ) {
            let page: String =
                all.iter().map(|(series, junk)| format!("{junk}\n{}", page_line(series, suffix))).collect();
            let expected: Vec<Series> = all.into_iter().map(|(series, _)| series).collect();
            prop_assert_eq!(parse(&page, |_| true).series, expected);
        }
    }
}
