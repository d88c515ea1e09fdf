//! The page that every archive holds: one file, with nothing to fetch.
//!
//! It is a function of the curves alone, since `verify` renders it again and compares the bytes.
//! All their text may be a stranger's. Each section is absent if it has nothing to show.

mod by_load;
mod by_point;
mod chart;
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

use crate::analysis::Curve;

pub(crate) fn html(curves: &[Curve]) -> String {
    let all = series::of(curves);
    let sections = [
        ("findings", "Findings", top::findings(curves)),
        ("accuracy", "Accuracy", workloads::accuracy(&all)),
        ("depth", "Speed by context depth", workloads::depth(curves)),
        ("load", "Throughput and latency by load", by_load::section(&all)),
        ("schedule", "Latency from the schedule", workloads::open_loop(&all)),
        ("turns", "Conversations", workloads::turns(&all)),
        ("sharing", "Shared prefixes", workloads::sharing(&all)),
        ("replicas", "Replicas", workloads::replicas(&all)),
        ("shards", "Shards", workloads::shards(&all)),
        ("distributions", "Latency distributions", distributions::section(&all)),
        ("timeline", "Timeline", timeline::section(&all)),
        ("speculation", "Speculative decoding", speculation::section(&all)),
        ("failures", "Failures", samples::failures(&all)),
        ("replies", "Sample replies", samples::replies(&all)),
        ("points", "All points", tables::section(curves, &all)),
        ("method", "Method", origin::method(curves)),
        ("provenance", "Provenance", origin::provenance(curves)),
    ];
    let body = html! {
        (chart::markers())
        main {
            (top::header(curves, &all))
            @for (id, title, content) in sections {
                @if let Some(content) = content { section id=(id) { h2 { (title) } (content) } }
            }
        }
    };
    document::document(&top::title(curves), body)
}
