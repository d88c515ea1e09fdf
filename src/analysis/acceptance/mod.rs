//! The acceptance of speculative decoding, from the counts in replies or from the server's metrics.
//! Counts are always summed first and divided last.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::SpecDecode;
use super::signal_tally::SignalTally;
use super::stats::{ratio, rounded};
use crate::engine::{self, Draft, Signal};
use crate::model::record::Record;

/// A server could name any number of draft positions, and a dataset any number of categories.
pub(super) const MAX_POSITIONS: usize = 64;
const MAX_CATEGORIES: usize = 100;
/// With counts in fewer of the replies, the server's counters may know better.
const MIN_PERCENT_WITH_COUNTS: u64 = 90;

/// The counts are fractions where they are shared among windows.
#[derive(Clone, Debug, Default)]
pub(super) struct DraftCounts {
    source: &'static str,
    steps: Option<f64>,
    drafted: Option<f64>,
    accepted: Option<f64>,
    /// By position in the draft.
    accepted_at: Vec<f64>,
    /// The mean of an engine's gauge, like the next, for an engine that lacks the counts.
    rate_gauge: Option<f64>,
    length_gauge: Option<f64>,
}

impl DraftCounts {
    pub fn of_reply(record: &Record) -> Option<Self> {
        engine::reply_drafts().find_map(|keys| {
            let (field, pointer) = keys.place;
            let stats = record.server_stats.get(field)?.pointer(pointer)?;
            let count = |key: &str| stats[key].as_u64().map(|count| count as f64);
            Some(Self {
                source: keys.source,
                steps: keys.steps.and_then(count),
                drafted: Some(count(keys.drafted)?),
                accepted: Some(count(keys.accepted)?),
                accepted_at: keys.histogram.map(|key| accepted_by_position(&stats[key])).unwrap_or_default(),
                ..Self::default()
            })
        })
    }

    /// Of several families of metrics, the one with the most drafted tokens, and then the most detail.
    fn of_signals(signals: &SignalTally) -> Option<Self> {
        if signals.reset {
            return None;
        }
        let mut families = BTreeSet::new();
        for signal in signals.signals() {
            if let Signal::Spec(family, _) = signal {
                families.insert(family);
            }
        }
        families
            .into_iter()
            .map(|family| Self::of_family(family, signals))
            .filter(Self::shows_drafting)
            .max_by_key(|drafts| {
                (drafts.drafted.map(rounded), drafts.accepted_at.len(), drafts.steps.is_some())
            })
    }

    fn of_family(family: &'static str, signals: &SignalTally) -> Self {
        let gained = |part: Draft| signals.gained(Signal::Spec(family, part));
        let gauge = |part: Draft| signals.level(Signal::Spec(family, part)).map(|level| level.mean);
        let by_position = |part: fn(u8) -> Draft| -> Vec<f64> {
            (0..=u8::MAX).map_while(|position| gained(part(position))).collect()
        };
        let drafted_at = by_position(Draft::DraftedAt);
        let mut accepted_at = by_position(Draft::AcceptedAt);
        accepted_at.resize(accepted_at.len().max(drafted_at.len()), 0.0);

        let mut drafted = gained(Draft::Drafted);
        let mut accepted = gained(Draft::Accepted);
        if !drafted_at.is_empty() {
            drafted = drafted.or(Some(drafted_at.iter().sum()));
            accepted = accepted.or(Some(accepted_at.iter().sum()));
        }
        let rate_gauge = gauge(Draft::RateGauge);
        if rate_gauge.is_some() {
            // The one engine that has both a gauge and counters, vLLM's V0, over-counts in its counters.
            drafted = None;
        }
        Self {
            source: family,
            steps: gained(Draft::Steps).or(drafted_at.first().copied()),
            drafted,
            // A series may appear only once it is above zero.
            accepted: drafted.is_some().then(|| accepted.unwrap_or(0.0)),
            accepted_at,
            rate_gauge,
            length_gauge: gauge(Draft::LengthGauge),
        }
    }

    fn shows_drafting(&self) -> bool {
        let values = [self.drafted, self.steps, self.rate_gauge, self.length_gauge];
        values.into_iter().flatten().any(|value| value > 0.0)
    }

    /// Adds a share of these counts to a total, which takes its source from the first that is added.
    pub fn add_to(&self, total: &mut Option<Self>, share: f64) {
        let total = total.get_or_insert_with(|| Self { source: self.source, ..Self::default() });
        let add = |sum: &mut Option<f64>, count: Option<f64>| {
            if let Some(count) = count {
                *sum.get_or_insert(0.0) += count * share;
            }
        };
        add(&mut total.steps, self.steps);
        add(&mut total.drafted, self.drafted);
        add(&mut total.accepted, self.accepted);
        total.accepted_at.resize(total.accepted_at.len().max(self.accepted_at.len()), 0.0);
        for (sum, count) in total.accepted_at.iter_mut().zip(&self.accepted_at) {
            *sum += count * share;
        }
    }

    /// The ratios alone, which hold even if the counts cover only part of the time.
    fn ratios(&self) -> SpecDecode {
        let per_step = |count: f64| ratio(count, self.steps?);
        let rate = self.accepted.and_then(|accepted| ratio(accepted, self.drafted?));
        // Each step also yields one token of the target model's own.
        let length = self.accepted.and_then(|accepted| per_step(self.steps? + accepted));
        let per_position: Option<Vec<f64>> = self.accepted_at.iter().copied().map(per_step).collect();
        SpecDecode {
            source: self.source.to_owned(),
            acceptance_rate: rate.or(self.rate_gauge),
            acceptance_length: length.or(self.length_gauge),
            per_position: per_position.filter(|shares| !shares.is_empty()),
            ..SpecDecode::default()
        }
    }

    /// For counts that cover all of the time.
    fn summary(&self, duration_s: Option<f64>) -> SpecDecode {
        let per_second = |count: f64| ratio(count, duration_s?);
        SpecDecode {
            steps: self.steps.map(rounded),
            drafted: self.drafted.map(rounded),
            accepted: self.accepted.map(rounded),
            drafted_per_s: self.drafted.and_then(per_second),
            accepted_per_s: self.accepted.and_then(per_second),
            ..self.ratios()
        }
    }
}

/// From a histogram of steps by the tokens that they accepted, as an array or an object. A step that
/// accepted j tokens accepted each position below j.
fn accepted_by_position(histogram: &Value) -> Vec<f64> {
    let steps_accepting =
        |tokens: usize| histogram.get(tokens).or(histogram.get(tokens.to_string())).and_then(Value::as_f64);
    let longest = (0..=MAX_POSITIONS).rfind(|&tokens| steps_accepting(tokens).is_some()).unwrap_or(0);
    (0..longest).map(|position| (position + 1..=longest).filter_map(steps_accepting).sum()).collect()
}

/// The draft counts that a point's replies carried.
#[derive(Debug, Default)]
pub(super) struct ReplyDrafts {
    replies: u64,
    total: Option<DraftCounts>,
    by_category: BTreeMap<String, Option<DraftCounts>>,
}

impl ReplyDrafts {
    pub fn add(&mut self, drafts: &DraftCounts, category: Option<&str>) {
        self.replies += 1;
        drafts.add_to(&mut self.total, 1.0);
        if let Some(name) = category
            && (self.by_category.len() < MAX_CATEGORIES || self.by_category.contains_key(name))
        {
            drafts.add_to(self.by_category.entry(name.to_owned()).or_default(), 1.0);
        }
    }

    fn category_summaries(&self) -> BTreeMap<String, SpecDecode> {
        let categories = self.by_category.iter();
        categories.filter_map(|(name, drafts)| Some((name.clone(), drafts.as_ref()?.summary(None)))).collect()
    }
}

/// Chooses between a point's replies and the server's metrics. Its windows keep to that choice.
pub(super) struct AcceptanceSources<'a> {
    pub replies: &'a ReplyDrafts,
    pub signals: &'a SignalTally,
    /// Whether the server's counters cover the whole point.
    pub counters_are_complete: bool,
    pub sent: u64,
}

impl AcceptanceSources<'_> {
    pub fn of_point(&self, duration_s: Option<f64>) -> Option<SpecDecode> {
        let mut summary = match self.chosen_replies() {
            Some(replies) => self.summary_of_replies(replies, duration_s),
            None => self.summary_of_signals(self.signals, duration_s)?,
        };
        summary.by_category = self.replies.category_summaries();
        Some(summary)
    }

    /// `replies` and `signals` are the window's.
    pub fn of_window(
        &self,
        replies: Option<&DraftCounts>,
        signals: &SignalTally,
        duration_s: f64,
    ) -> Option<SpecDecode> {
        match self.chosen_replies() {
            Some(_) => Some(replies?.summary(Some(duration_s))),
            None => self.summary_of_signals(signals, Some(duration_s)),
        }
    }

    /// Replies are preferred, since they hold no other client's work. But failed requests carry no
    /// counts, and are likely the worst drafted, so the counters win if many replies are missing.
    fn chosen_replies(&self) -> Option<&DraftCounts> {
        let replies = self.replies.total.as_ref().filter(|drafts| drafts.drafted > Some(0.0))?;
        let many_are_missing = self.replies.replies * 100 < self.sent * MIN_PERCENT_WITH_COUNTS;
        if many_are_missing
            && let Some(counters) = DraftCounts::of_signals(self.signals)
            && counters.drafted > replies.drafted
        {
            return None;
        }
        Some(replies)
    }

    fn summary_of_replies(&self, replies: &DraftCounts, duration_s: Option<f64>) -> SpecDecode {
        // llama-server's replies count no steps. Its counters may, and they hold only our work if they agree.
        if replies.steps.is_none()
            && let Some(counters) = DraftCounts::of_signals(self.signals)
            && counters.drafted == replies.drafted
            && counters.accepted == replies.accepted
        {
            let source = format!("{}+{}", replies.source, counters.source);
            return SpecDecode { source, ..counters.summary(duration_s) };
        }
        SpecDecode { replies: Some(self.replies.replies), ..replies.summary(duration_s) }
    }

    fn summary_of_signals(&self, signals: &SignalTally, duration_s: Option<f64>) -> Option<SpecDecode> {
        let counters = DraftCounts::of_signals(signals)?;
        Some(if self.counters_are_complete { counters.summary(duration_s) } else { counters.ratios() })
    }
}
