//! The two lines of `bench-serving.py`, which wrappers match with patterns: keys, order and
//! rounding are that script's, and so is Python's way of writing them.

use serde_json::json;

use crate::analysis::{PointSummary, Requests};
use crate::model::metric::Metric;

pub(crate) fn lines(point: Option<&PointSummary>) -> String {
    let Some(point) = point.filter(|point| point.requests.ok > 0) else {
        let errors = point.map_or(0, |point| point.requests.failed);
        return format!("RESULT error=no_successful_requests errors={errors}\n");
    };
    let Requests { ok: completed, failed: errors, .. } = point.requests;
    let measurements = point.measurements();
    let prefill = rounded(measurements.value(Metric::InputThroughput), 2);
    let decode = rounded(measurements.value(Metric::OutputThroughput), 2);
    let duration = rounded(point.duration_s, 1);
    let fields = [
        ("completed", completed.to_string()),
        ("errors", errors.to_string()),
        ("duration_s", duration.clone()),
        ("concurrency", json!(point.concurrency).to_string()),
        ("hit_time_cap", point.hit_time_cap.to_string()),
        ("prompt_tokens", point.input_tokens.to_string()),
        ("completion_tokens", point.output_tokens.to_string()),
        ("prefill_toks", prefill.clone()),
        ("decode_toks", decode.clone()),
        ("ttft_median_ms", rounded(measurements.value(Metric::TTFT_P50), 1)),
        ("tpot_median_ms", rounded(measurements.value(Metric::TPOT_P50), 1)),
        ("req_throughput", rounded(measurements.value(Metric::RequestThroughput), 3)),
    ];
    let json = fields.map(|(key, value)| format!("\"{key}\": {value}")).join(", ");
    let capped = if point.hit_time_cap { "True" } else { "False" };
    format!(
        "RESULT prefill_toks={prefill} decode_toks={decode} completed={completed} errors={errors} \
         duration_s={duration} hit_time_cap={capped}\nJSON {{{json}}}\n"
    )
}

/// As Python prints `round(value, decimals)`: no trailing zeros, but always one decimal.
fn rounded(value: Option<f64>, decimals: usize) -> String {
    let Some(value) = value else { return "null".to_owned() };
    let digits = format!("{value:.decimals$}");
    let short = digits.trim_end_matches('0');
    if short.ends_with('.') { format!("{short}0") } else { short.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::rounded;

    #[test]
    fn numbers_are_written_as_python_writes_them() {
        let shown =
            [Some(126.304), Some(144.016), Some(300.0), Some(0.001), None].map(|value| rounded(value, 2));
        assert_eq!(shown, ["126.3", "144.02", "300.0", "0.0", "null"]);
    }
}
