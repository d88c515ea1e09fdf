//! `--tolerance`: how much worse a figure may get.

use std::str::FromStr;

use crate::base::parse;
use crate::compare::Figure;

const DEFAULT: f64 = 0.05;

/// `5%`, or `ttft_p95=10%`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tolerance {
    pub figure: Option<Figure>,
    share: f64,
}

/// A figure's own wins over the general one, and of two the later.
pub(super) fn of(figure: Figure, given: &[Tolerance]) -> f64 {
    let latest = |wanted: Option<Figure>| given.iter().rfind(|one| one.figure == wanted);
    let found = latest(Some(figure)).or_else(|| latest(figure.stands_in_for())).or_else(|| latest(None));
    found.map_or(DEFAULT, |one| one.share)
}

impl FromStr for Tolerance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, share) = text.split_once('=').map_or((None, text), |(name, share)| (Some(name), share));
        Ok(Self { figure: name.map(named).transpose()?, share: parse::allowance(share)? })
    }
}

fn named(name: &str) -> Result<Figure, String> {
    let name = name.trim().to_lowercase();
    let is_it =
        |figure: &Figure| figure.name() == name || (*figure == Figure::Throughput && name == "throughput");
    Figure::GATED.into_iter().find(is_it).ok_or_else(|| {
        let names = Figure::GATED.map(Figure::name).join(", ");
        format!("the gate's figures are {names}; limit any other with --slo")
    })
}
