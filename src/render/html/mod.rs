//! The page that every archive holds: one file, with nothing to fetch.
//!
//! It is a function of the curves alone, since `verify` renders it again and compares the bytes.
//! All their text may come from an untrusted archive. Each section is absent if it has nothing to show.

mod blocks;
mod by_load;
mod by_point;
mod chart;
mod comparison;
mod definitions;
mod distributions;
mod document;
mod method;
mod opening;
mod origin;
mod samples;
mod series;
mod speculation;
mod tables;
#[cfg(test)]
mod tests;
mod timeline;
mod top;
mod words;
mod workloads;

use maud::html;

pub(super) use self::comparison::comparison_page;
use crate::analysis::Curve;

pub(crate) fn html(curves: &[Curve]) -> String {
    let all_series = series::from_curves(curves);
    let sections = [
        ("findings", "Findings", top::findings(curves)),
        ("accuracy", "Accuracy", workloads::accuracy(&all_series)),
        ("validity", "Tool calls and JSON", workloads::validity(&all_series)),
        ("depth", "Speed by context depth", workloads::depth(curves)),
        ("load", "Throughput and latency by load", by_load::section(&all_series)),
        ("schedule", "Latency from the schedule", workloads::open_loop(&all_series)),
        ("turns", "Conversations", workloads::turns(&all_series)),
        ("sharing", "Shared prefixes", workloads::sharing(&all_series)),
        ("replicas", "Replicas", workloads::replicas(&all_series)),
        ("shards", "Shards", workloads::shards(&all_series)),
        ("distributions", "Latency distributions", distributions::section(&all_series)),
        ("timeline", "Timeline", timeline::section(&all_series)),
        ("speculation", "Speculative decoding", speculation::section(&all_series)),
        ("failures", "Failures", samples::failures(&all_series)),
        ("replies", "Sample replies", samples::replies(&all_series)),
        ("points", "All points", tables::section(curves, &all_series)),
        ("method", "Method", origin::method(curves)),
        ("provenance", "Provenance", origin::provenance(curves)),
    ];
    let body = html! {
        (chart::markers())
        main {
            (top::header(curves, &all_series))
            @for (id, title, content) in sections {
                @if let Some(content) = content { section id=(id) { h2 { (title) } (content) } }
            }
        }
    };
    document::document(&top::title(curves), body)
}
