//! Writes the Prometheus text exposition format.

use std::fmt::Write;

use axum::http::header;
use axum::response::{IntoResponse, Response};

pub(super) struct PrometheusWriter {
    text: String,
    /// Starts the name of every metric.
    prefix: &'static str,
    /// The labels of every sample, each as `name="value"`.
    labels: Vec<String>,
    pub(super) format_value: fn(f64) -> String,
    /// If set, each counter is followed by a `_created` gauge that holds this time.
    pub(super) created_unix_s: Option<f64>,
}

struct SampleLine {
    /// A label besides those that every sample has.
    label: Option<String>,
    value: String,
}

impl PrometheusWriter {
    pub(super) fn new(prefix: &'static str, labels: Vec<String>) -> Self {
        Self {
            text: String::new(),
            prefix,
            labels,
            format_value: |value| format!("{value:?}"),
            created_unix_s: None,
        }
    }

    pub(super) fn gauge(&mut self, name: &str, value: f64) {
        self.family(name, "gauge", &[self.sample(None, value)]);
    }

    pub(super) fn counter(&mut self, name: &str, value: u64) {
        self.counter_family(name, vec![self.sample(None, value as f64)]);
    }

    /// Writes a counter for each value, with its index as the value of `label`.
    pub(super) fn indexed_counters(&mut self, name: &str, label: &str, values: &[u64]) {
        let mut samples = Vec::new();
        for (index, &value) in values.iter().enumerate() {
            samples.push(self.sample(Some(format!(r#"{label}="{index}""#)), value as f64));
        }
        self.counter_family(name, samples);
    }

    pub(super) fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], self.text).into_response()
    }

    fn sample(&self, label: Option<String>, value: f64) -> SampleLine {
        SampleLine { label, value: (self.format_value)(value) }
    }

    fn counter_family(&mut self, name: &str, mut samples: Vec<SampleLine>) {
        self.family(&format!("{name}_total"), "counter", &samples);
        if let Some(created) = self.created_unix_s {
            for sample in &mut samples {
                sample.value = with_c_exponent(&format!("{created:e}"));
            }
            self.family(&format!("{name}_created"), "gauge", &samples);
        }
    }

    fn family(&mut self, name: &str, metric_type: &str, samples: &[SampleLine]) {
        if samples.is_empty() {
            return;
        }
        let prefix = self.prefix;
        let _ = writeln!(self.text, "# HELP {prefix}{name} Simulated.");
        let _ = writeln!(self.text, "# TYPE {prefix}{name} {metric_type}");
        for SampleLine { label, value } in samples {
            let labels: Vec<_> = self.labels.iter().chain(label).map(String::as_str).collect();
            let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
            let _ = writeln!(self.text, "{prefix}{name}{labels} {value}");
        }
    }
}

/// Formats a count as a C++ stream does by default, which rounds those above a million.
pub(super) fn six_significant_digits(value: f64) -> String {
    if value < 1e6 { value.to_string() } else { with_c_exponent(&format!("{value:.5e}")) }
}

/// Turns Rust's `1.5e9` into `1.5e+09`.
fn with_c_exponent(number: &str) -> String {
    let (mantissa, exponent) = number.split_once('e').unwrap_or((number, "0"));
    format!("{mantissa}e+{exponent:0>2}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn llama_server_rounds_large_counters() {
        assert_eq!(six_significant_digits(999_999.0), "999999");
        assert_eq!(six_significant_digits(1_234_567.0), "1.23457e+06");
    }
}
