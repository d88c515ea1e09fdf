//! Speculative decoding, from replies' own figures or from the server's metrics.
//! Counts are always summed first and divided last.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::SpecDecode;
use super::activity::{Activity, whole};
use super::stats::ratio;
use crate::engine::{self, Draft, Signal};
use crate::model::record::Record;

pub(super) const MAX_POSITIONS: usize = 64;
const MAX_CATEGORIES: usize = 100;

/// Fractions arise where counts are shared among windows.
#[derive(Clone, Debug, Default)]
pub(super) struct Drafts {
    source: &'static str,
    steps: Option<f64>,
    drafted: Option<f64>,
    accepted: Option<f64>,
    accepted_at: Vec<f64>,
    /// Means of an engine's gauges, for what it does not count.
    rate: Option<f64>,
    length: Option<f64>,
}

impl Drafts {
    pub fn of_reply(record: &Record) -> Option<Self> {
        engine::reply_drafts().find_map(|keys| {
            let figures = record.server_stats.get(keys.place.0)?.pointer(keys.place.1)?;
            let count = |key: &str| figures[key].as_u64().map(|count| count as f64);
            Some(Self {
                source: keys.source,
                steps: keys.steps.and_then(count),
                drafted: Some(count(keys.drafted)?),
                accepted: Some(count(keys.accepted)?),
                accepted_at: keys.histogram.map(|key| by_position(&figures[key])).unwrap_or_default(),
                ..Self::default()
            })
        })
    }

    /// Of several families, the one that saw the most; of those, the one that tells the most.
    fn of_metrics(activity: &Activity) -> Option<Self> {
        let signals = activity.gained.keys().chain(activity.levels.keys());
        let families: BTreeSet<&str> = signals
            .filter_map(|signal| if let Signal::Spec(family, _) = signal { Some(*family) } else { None })
            .collect();
        let all =
            families.into_iter().filter(|_| !activity.reset).map(|family| Self::of_family(family, activity));
        let saw_drafts = |drafts: &Self| {
            [drafts.drafted, drafts.steps, drafts.rate, drafts.length]
                .iter()
                .any(|&figure| figure > Some(0.0))
        };
        all.filter(saw_drafts).max_by_key(|drafts| {
            (drafts.drafted.map(whole), drafts.accepted_at.len(), drafts.steps.is_some())
        })
    }

    fn of_family(source: &'static str, activity: &Activity) -> Self {
        let gained = |part: Draft| activity.gained(Signal::Spec(source, part));
        let mean = |part: Draft| activity.level(Signal::Spec(source, part)).map(|level| level.mean);
        let positions =
            |part: fn(u8) -> Draft| (0..=u8::MAX).map_while(|position| gained(part(position))).collect();
        let (drafted_at, mut accepted_at): (Vec<f64>, Vec<f64>) =
            (positions(Draft::DraftedAt), positions(Draft::AcceptedAt));
        accepted_at.resize(accepted_at.len().max(drafted_at.len()), 0.0);
        let summed = |counts: &[f64]| (!drafted_at.is_empty()).then(|| counts.iter().sum());
        // The one engine that has both, vLLM's V0, over-counts in its counters.
        let rate = mean(Draft::RateGauge);
        let drafted = gained(Draft::Drafted).or(summed(&drafted_at)).filter(|_| rate.is_none());
        Self {
            source,
            steps: gained(Draft::Steps).or(drafted_at.first().copied()),
            drafted,
            // A series may appear only once it is above zero.
            accepted: drafted.map(|_| gained(Draft::Accepted).or(summed(&accepted_at)).unwrap_or(0.0)),
            accepted_at,
            rate,
            length: mean(Draft::LengthGauge),
        }
    }

    pub fn add(total: &mut Option<Self>, more: &Self, share: f64) {
        let total = total.get_or_insert_with(|| Self { source: more.source, ..Self::default() });
        for (sum, count) in [
            (&mut total.steps, more.steps),
            (&mut total.drafted, more.drafted),
            (&mut total.accepted, more.accepted),
        ] {
            if let Some(count) = count {
                *sum.get_or_insert(0.0) += count * share;
            }
        }
        total.accepted_at.resize(total.accepted_at.len().max(more.accepted_at.len()), 0.0);
        total.accepted_at.iter_mut().zip(&more.accepted_at).for_each(|(sum, count)| *sum += count * share);
    }

    /// Counts are given only if they are `complete`; ratios hold for any stretch of the time.
    fn figures(&self, seconds: Option<f64>, complete: bool) -> SpecDecode {
        let per_step = |count: f64| ratio(count, self.steps?);
        let count = |count: Option<f64>| count.filter(|_| complete);
        SpecDecode {
            source: self.source.to_owned(),
            steps: count(self.steps).map(whole),
            drafted: count(self.drafted).map(whole),
            accepted: count(self.accepted).map(whole),
            acceptance_rate: self.accepted.and_then(|accepted| ratio(accepted, self.drafted?)).or(self.rate),
            acceptance_length: self
                .accepted
                .and_then(|accepted| per_step(self.steps? + accepted))
                .or(self.length),
            per_position: self
                .accepted_at
                .iter()
                .map(|&count| per_step(count))
                .collect::<Option<Vec<_>>>()
                .filter(|all| !all.is_empty()),
            drafted_per_s: count(self.drafted).and_then(|drafted| ratio(drafted, seconds?)),
            accepted_per_s: count(self.accepted).and_then(|accepted| ratio(accepted, seconds?)),
            replies: None,
            by_category: BTreeMap::new(),
        }
    }
}

/// A step that accepted j tokens accepted each position below j.
fn by_position(histogram: &Value) -> Vec<f64> {
    let steps_accepting =
        |tokens: usize| histogram.get(tokens).or(histogram.get(tokens.to_string())).and_then(Value::as_f64);
    let longest = (0..=MAX_POSITIONS).rfind(|&tokens| steps_accepting(tokens).is_some()).unwrap_or(0);
    (0..longest).map(|position| (position + 1..=longest).filter_map(steps_accepting).sum()).collect()
}

/// The figures that a point's replies carried.
#[derive(Debug, Default)]
pub(super) struct FromReplies {
    replies: u64,
    total: Option<Drafts>,
    by_category: BTreeMap<String, Option<Drafts>>,
}

impl FromReplies {
    pub fn add(&mut self, drafts: &Drafts, category: Option<&String>) {
        self.replies += 1;
        Drafts::add(&mut self.total, drafts, 1.0);
        if let Some(name) = category
            .filter(|name| self.by_category.len() < MAX_CATEGORIES || self.by_category.contains_key(*name))
        {
            Drafts::add(self.by_category.entry(name.clone()).or_default(), drafts, 1.0);
        }
    }
}

/// Decides on a point's source, which its windows then keep to.
pub(super) struct Acceptance<'a> {
    pub replies: &'a FromReplies,
    pub metrics: &'a Activity,
    pub metrics_are_whole: bool,
    pub sent: u64,
}

impl Acceptance<'_> {
    /// Replies' own figures come first, since they hold no other client's work. But requests that
    /// fail carry none, and are likely the worst drafted; if many are missing, the counters know more.
    fn chosen_replies(&self) -> Option<&Drafts> {
        let replies = self.replies.total.as_ref().filter(|drafts| drafts.drafted > Some(0.0))?;
        let many_are_missing = self.replies.replies * 10 < self.sent * 9;
        let counted_more =
            || Drafts::of_metrics(self.metrics).is_some_and(|counted| counted.drafted > replies.drafted);
        (!(many_are_missing && counted_more())).then_some(replies)
    }

    pub fn of_point(&self, seconds: Option<f64>) -> Option<SpecDecode> {
        let counted = Drafts::of_metrics(self.metrics);
        let mut figures = match (self.chosen_replies(), counted) {
            (None, counted) => counted?.figures(seconds, self.metrics_are_whole),
            // llama-server's replies have no steps. Its counters may, and they are ours if they agree.
            (Some(replies), Some(counted))
                if replies.steps.is_none()
                    && (counted.drafted, counted.accepted) == (replies.drafted, replies.accepted) =>
            {
                SpecDecode {
                    source: format!("{}+{}", replies.source, counted.source),
                    ..counted.figures(seconds, true)
                }
            }
            (Some(replies), _) => {
                SpecDecode { replies: Some(self.replies.replies), ..replies.figures(seconds, true) }
            }
        };
        let category = |(name, drafts): (&String, &Option<Drafts>)| {
            Some((name.clone(), drafts.as_ref()?.figures(None, true)))
        };
        figures.by_category = self.replies.by_category.iter().filter_map(category).collect();
        Some(figures)
    }

    pub fn of_window(
        &self,
        replies: Option<&Drafts>,
        metrics: &Activity,
        seconds: f64,
    ) -> Option<SpecDecode> {
        match self.chosen_replies() {
            Some(_) => Some(replies?.figures(Some(seconds), true)),
            None => Some(Drafts::of_metrics(metrics)?.figures(Some(seconds), self.metrics_are_whole)),
        }
    }
}
