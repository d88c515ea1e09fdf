//! The incidents that have been alerted, so that none is alerted twice.

use crate::analysis::Incident;

/// Ticks and records tell the times of one outage a little differently.
const SLACK_S: f64 = 0.5;

#[derive(Default)]
pub(super) struct Alerted(Vec<KnownIncident>);

struct KnownIncident {
    kind: String,
    figure: Option<String>,
    from_s: f64,
    to_s: f64,
}

impl Alerted {
    /// Whether it is new. An incident about a metric, such as a drift or a missed SLO, is new only once, and any
    /// other each time that it starts.
    pub fn insert(&mut self, incident: &Incident, elapsed_s: f64) -> bool {
        let from_s = incident.began_s.unwrap_or(0.0);
        let to_s = incident.ended_s.unwrap_or(elapsed_s);
        for known in &mut self.0 {
            let overlaps = from_s <= known.to_s + SLACK_S && known.from_s <= to_s + SLACK_S;
            if known.kind == incident.kind
                && known.figure == incident.figure
                && (overlaps || known.figure.is_some())
            {
                known.to_s = known.to_s.max(to_s);
                return false;
            }
        }
        self.0.push(KnownIncident {
            kind: incident.kind.clone(),
            figure: incident.figure.clone(),
            from_s,
            to_s,
        });
        true
    }
}
