//! A run's goal, and the defaults that depend on it.

use super::RunOptions;
use super::checks::refuse;
use super::values::flatten;
use crate::base::error::Result;
use crate::model::plan::{
    AccuracyPlan, Count, Goal, GoalKind, MAX_SOAK_WINDOWS, PointTemplate, Sampling, SearchAxis, SearchPlan,
    SoakPlan,
};
use crate::model::slo::Slo;

const DEFAULT_MAX_SEARCH_CONCURRENCY: f64 = 256.0;

const DEFAULT_SOAK_SECONDS: f64 = 600.0;
const DEFAULT_SOAK_SLO: &str = "success>=99%";
const DEFAULT_WINDOWS: f64 = 20.0;
const MAX_DEFAULT_WINDOW_S: f64 = 300.0;
const MIN_WINDOW_S: f64 = 1.0;
const DEFAULT_MAX_DRIFT: f64 = 0.1;
const DEFAULT_MAX_OUTAGE_S: f64 = 600.0;

const DEFAULT_QUESTIONS: u32 = 500;
/// Room for a reasoning model to think.
const DEFAULT_ANSWER_TOKENS: u32 = 8192;

/// The flags that a goal may fill in or narrow. Each is as it was given unless the goal has done so.
pub(super) struct GoalValues {
    pub concurrency: Vec<u32>,
    pub rates: Vec<f64>,
    pub max_tokens: Vec<u32>,
    /// One for all loads, or one for each.
    pub num_prompts: Vec<Count>,
    pub warmup: Option<Count>,
    pub max_seconds: Option<f64>,
    pub sampling: Option<Sampling>,
    pub single_pass: bool,
    pub slos: Vec<Slo>,
}

impl GoalValues {
    pub fn new(options: &RunOptions, goal: &Goal) -> Self {
        let mut values = Self {
            concurrency: flatten(&options.concurrency),
            rates: flatten(&options.rate),
            max_tokens: flatten(&options.max_tokens),
            num_prompts: flatten(&options.num_prompts),
            warmup: options.warmup,
            max_seconds: options.max_seconds,
            sampling: options.sampling,
            single_pass: options.single_pass,
            slos: options.slo.clone(),
        };
        match goal {
            Goal::Sweep => {}
            // A search plans one point, at the top of its range, as the template for its probes.
            Goal::Search(range) => match range.axis {
                SearchAxis::Concurrency => values.concurrency = vec![range.highest as u32],
                SearchAxis::Rate => values.rates = vec![range.highest],
            },
            Goal::Soak(_) => {
                values.max_seconds = Some(soak_seconds(options));
                if !values.slos.iter().any(Slo::limits_failures) {
                    values.slos.push(DEFAULT_SOAK_SLO.parse().expect("the default is a valid SLO"));
                }
            }
            Goal::Accuracy(_) => {
                if values.num_prompts.is_empty() {
                    values.num_prompts.push(Count::Total(DEFAULT_QUESTIONS));
                }
                values.sampling.get_or_insert(Sampling::Shuffled);
                values.single_pass = true;
                if values.max_tokens.is_empty() {
                    values.max_tokens.push(DEFAULT_ANSWER_TOKENS);
                }
            }
        }
        values
    }

    pub fn point_template(&self) -> PointTemplate {
        PointTemplate {
            max_in_flight: self.concurrency.first().copied(),
            num_prompts: self.num_prompts.first().copied(),
            warmup: self.warmup,
        }
    }
}

pub(super) fn resolve(options: &RunOptions) -> Result<Goal> {
    Ok(match options.goal {
        GoalKind::Sweep => Goal::Sweep,
        GoalKind::Search => Goal::Search(search_plan(options)?),
        GoalKind::Soak => Goal::Soak(soak_plan(options)),
        GoalKind::Accuracy => Goal::Accuracy(AccuracyPlan {
            few_shot: options.few_shot.unwrap_or(0),
            reference: options.reference,
            reference_sigma: options.reference_sigma,
            grader: AccuracyPlan::CURRENT_GRADER,
        }),
    })
}

fn search_plan(options: &RunOptions) -> Result<SearchPlan> {
    let axis = if options.rate.is_empty() { SearchAxis::Concurrency } else { SearchAxis::Rate };
    let bounds = match axis {
        SearchAxis::Concurrency => flatten(&options.concurrency).into_iter().map(f64::from).collect(),
        SearchAxis::Rate => flatten(&options.rate),
    };
    let (lowest, highest) = match bounds[..] {
        [] => (1.0, DEFAULT_MAX_SEARCH_CONCURRENCY),
        [highest] if axis == SearchAxis::Concurrency => (1.0, highest),
        [lowest, highest] if lowest <= highest => (lowest, highest),
        _ => return refuse("search takes a range of loads, like --concurrency 1..256 or --rate 0.5..50"),
    };
    if let [Count::Total(count)] = flatten(&options.num_prompts)[..]
        && axis == SearchAxis::Concurrency
        && f64::from(count) < highest
    {
        return refuse(format!(
            "--num-prompts {count} can never reach concurrency {highest}: give it as a multiple of the concurrency, like 4x"
        ));
    }
    Ok(SearchPlan { lowest, highest, axis })
}

fn soak_plan(options: &RunOptions) -> SoakPlan {
    let length_s = soak_seconds(options);
    let rounded_window_s = (length_s / DEFAULT_WINDOWS).round();
    let default_window_s = rounded_window_s.min(MAX_DEFAULT_WINDOW_S).max(min_window_s(length_s));
    SoakPlan {
        window_s: options.window.unwrap_or(default_window_s),
        max_drift: options.max_drift.unwrap_or(DEFAULT_MAX_DRIFT),
        max_outage_s: options.max_outage.unwrap_or(DEFAULT_MAX_OUTAGE_S),
        alerts: options.on_alert.is_some(),
        baseline: None,
    }
}

pub(super) fn check_soak_window(options: &RunOptions, soak: &SoakPlan) -> Result<()> {
    let length_s = soak_seconds(options);
    let min_s = min_window_s(length_s);
    if soak.window_s < min_s {
        return refuse(format!(
            "a soak has at most {MAX_SOAK_WINDOWS} windows of at least a second: use --window {min_s}s or more"
        ));
    }
    if soak.window_s > length_s {
        return refuse("--window is longer than --max-seconds: a soak needs several windows to judge by");
    }
    Ok(())
}

fn soak_seconds(options: &RunOptions) -> f64 {
    options.max_seconds.unwrap_or(DEFAULT_SOAK_SECONDS)
}

fn min_window_s(length_s: f64) -> f64 {
    (length_s / MAX_SOAK_WINDOWS as f64).ceil().max(MIN_WINDOW_S)
}
