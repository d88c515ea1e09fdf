//! Names the curves of a page, so that runs need no labels to be told apart.

use crate::analysis::Curve;
use crate::analysis::setup::{self, Aspect, Difference};
use crate::base::text::{distinct, shortened};
use crate::model::plan::LoadKind;
use crate::render::{cost, phrases, words};

const MAX_VALUE_BYTES: usize = 40;
const MAX_FACTS: usize = 3;

#[derive(Clone)]
pub(in crate::render) struct NamedCurve<'a> {
    pub curve: &'a Curve,
    /// Its label and its distinction.
    pub name: String,
    /// Its name without a twin's number.
    pub configuration: String,
    /// What tells it from others of its label, like ` (engine sglang)`. Empty if nothing has to.
    pub distinction: String,
    /// What goes before its workloads and findings: its name among rivals, `run 2` among twins, and else nothing.
    pub shown_name: Option<String>,
}

impl NamedCurve<'_> {
    pub fn load_kind(&self) -> LoadKind {
        self.curve.joined.run.plan.points.first().map_or(LoadKind::Closed, |point| point.load.kind())
    }

    pub fn shares_section_with(&self, other: &Self) -> bool {
        self.curve.kind() == other.curve.kind() && self.load_kind() == other.load_kind()
    }

    /// `name: `, or nothing.
    pub fn subject(&self) -> String {
        self.shown_name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default()
    }

    fn label(&self) -> &str {
        &self.curve.joined.run.label
    }

    fn workloads(&self) -> Vec<String> {
        let run = &self.curve.joined.run;
        distinct(run.plan.points.iter().map(|point| phrases::workload(run, point.workload)))
    }

    /// Whether the two would have lines of one name in one chart, if their labels were equal.
    pub fn shares_chart_with(&self, other: &Self) -> bool {
        if !self.shares_section_with(other) {
            return false;
        }
        let others = other.workloads();
        self.workloads().iter().any(|workload| others.contains(workload))
    }

    pub fn differences_from(&self, other: &Self) -> Vec<Difference> {
        setup::differences(&self.curve.joined.run, &other.curve.joined.run)
    }

    pub fn has_server_of(&self, other: &Self) -> bool {
        !self.differences_from(other).iter().any(is_of_server)
    }

    /// Its own value of the first fact in which the two differ, if that has to be said.
    fn fact_against(&self, other: &Self) -> Option<String> {
        let mut differences = self.differences_from(other);
        let is_in_same_chart = self.shares_chart_with(other);
        differences.retain(|difference| is_in_same_chart || is_of_server(difference));
        differences.sort_by_key(|difference| !is_of_server(difference));
        if let Some(Difference { what, first, .. }) = differences.first() {
            return Some(format!(
                "{what} {}",
                shortened(first.as_deref().unwrap_or("none"), MAX_VALUE_BYTES)
            ));
        }
        if !is_in_same_chart {
            return None;
        }
        let [own, others] = [self, other].map(|named| &named.curve.joined.run);
        let cap = own.plan.max_in_flight();
        if cap != others.plan.max_in_flight() {
            return Some(cap.map_or_else(|| "no cap".to_owned(), |cap| format!("at most {cap} at once")));
        }
        let basis = cost::basis(own);
        (basis != cost::basis(others)).then(|| basis.unwrap_or_else(|| "no price".to_owned()))
    }
}

/// A fact that only one run could see, such as the GPUs without telemetry, makes no other server.
fn is_of_server(difference: &Difference) -> bool {
    matches!(difference.aspect, Aspect::Server | Aspect::Hardware)
        && difference.first.is_some()
        && difference.second.is_some()
}

/// With whether some are rivals.
pub(super) fn of(curves: &[Curve]) -> (Vec<NamedCurve<'_>>, bool) {
    let unnamed: Vec<NamedCurve<'_>> = curves
        .iter()
        .map(|curve| NamedCurve {
            curve,
            name: String::new(),
            configuration: String::new(),
            distinction: String::new(),
            shown_name: None,
        })
        .collect();
    let mut all = unnamed.clone();
    for named in &mut all {
        let namesakes = unnamed.iter().filter(|other| other.label() == named.label());
        let mut facts = distinct(namesakes.filter_map(|other| named.fact_against(other)));
        facts.truncate(MAX_FACTS);
        if !facts.is_empty() {
            named.distinction = format!(" ({})", facts.join(", "));
        }
        named.name = words::name(named.label()) + &named.distinction;
        named.configuration = named.name.clone();
    }
    let has_rivals = has_rivals(&all);
    if has_rivals {
        all.iter_mut().for_each(|named| named.shown_name = Some(named.name.clone()));
    }
    number_twins(&mut all);
    (all, has_rivals)
}

/// Two soaks of one server differ in nothing but their time.
fn number_twins(all: &mut [NamedCurve<'_>]) {
    let before = all.to_vec();
    for (index, named) in all.iter_mut().enumerate() {
        let is_twin = |other: &&NamedCurve<'_>| {
            other.name == before[index].name && other.shares_chart_with(&before[index])
        };
        if before.iter().filter(is_twin).count() > 1 {
            let number = format!("run {}", before[..=index].iter().filter(is_twin).count());
            named.distinction += &format!(", {number}");
            named.name += &format!(", {number}");
            named.shown_name = Some(if named.shown_name.is_some() { named.name.clone() } else { number });
        }
    }
}

/// Labels that differ only with the kind of run or the workload, as `sweep` and `soak` do, name no rivals.
fn has_rivals(all: &[NamedCurve<'_>]) -> bool {
    all.iter().enumerate().any(|(index, named)| {
        all[..index].iter().any(|other| {
            !named.has_server_of(other) || (named.name != other.name && named.shares_chart_with(other))
        })
    })
}
