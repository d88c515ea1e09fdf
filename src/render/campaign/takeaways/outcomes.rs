//! How all the requests of a page ended.

use super::Takeaway;
use crate::analysis::Requests;
use crate::base::text::counted;
use crate::render::campaign::Campaign;
use crate::render::words::{joined_with_and, saturating_sum};

pub(super) fn of(campaign: &Campaign<'_>) -> Takeaway {
    let points = || campaign.runs().flat_map(|run| &run.points);
    let total = |count: fn(&Requests) -> u64| saturating_sum(points().map(|point| count(&point.requests)));
    let (sent, ok) = (total(|requests| requests.sent), total(|requests| requests.ok));
    let (failed, suspect) = (total(|requests| requests.failed), total(|requests| requests.suspect));
    let losses = losses(failed, total(|requests| requests.cut_off));
    let mut sentence = if sent == 0 {
        "No request was measured.".to_owned()
    } else if ok == 0 {
        format!("No request succeeded, so there are no latencies: of {sent} sent, {losses}.")
    } else if sent == 1 {
        "The one request succeeded.".to_owned()
    } else if losses.is_empty() {
        format!("All {sent} requests succeeded.")
    } else {
        format!("Of {}, {losses}; latencies cover only the {ok} that succeeded.", counted(sent, "request"))
    };
    if suspect > 0 {
        sentence += &format!(" The output of {suspect} of those looks corrupt or is empty.");
    }
    Takeaway {
        sentences: vec![sentence],
        is_bad: ok == 0 || failed > 0 || suspect > 0,
        ..Takeaway::default()
    }
}

/// `2 failed and 1 was cut off`; empty if there are none.
fn losses(failed: u64, cut_off: u64) -> String {
    let mut parts = Vec::new();
    if failed > 0 {
        parts.push(format!("{failed} failed"));
    }
    if cut_off > 0 {
        let verb = if cut_off == 1 { "was" } else { "were" };
        parts.push(format!("{cut_off} {verb} cut off"));
    }
    joined_with_and(&parts)
}
