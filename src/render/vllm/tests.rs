//! What is exported of a point in vLLM's format.

use serde_json::{Value, json};

use crate::render::vllm;
use crate::testing::*;

#[test]
fn vllms_peaks_are_those_of_whole_seconds() {
    // Chunks at 0.5, 0.9, 1.3 and 1.7 s; at 1.9, 1.95, 2.0 and 2.05 s; and of a failure, which do not count.
    let records = vec![
        OkRequest { worker: 0, sent_ms: 0, ttft_ms: 500, tpot_ms: 400, tokens: 4 }.record(),
        OkRequest { worker: 0, sent_ms: 1800, ttft_ms: 100, tpot_ms: 50, tokens: 4 }.record(),
        failed("reset", OkRequest { worker: 1, sent_ms: 0, ttft_ms: 10, tpot_ms: 1, tokens: 99 }.record()),
    ];
    let summary = sweep(&planned(""), vec![(records.clone(), None)]);
    let mut extras = vllm::VllmExtras::default();
    for record in &records {
        extras.find_start(record);
    }
    for record in &records {
        extras.add(record);
    }
    let line: Value = serde_json::from_str(&vllm::line(&summary, &summary.points[0], &extras, &[])).unwrap();
    let found = json!([line["max_output_tokens_per_s"], line["max_concurrent_requests"], line["latencies"]]);
    assert_eq!(found, json!([4.0, 2, [1.7, 0.25, null]]));
}
