//! What tokens cost, and how many each GPU makes.

use super::grid::Grid;
use super::grid_builder::{GridBuilder, amount};
use super::slo;
use super::words::money;
use crate::analysis::PointSummary;
use crate::base::text::counted;
use crate::model::record::RunInfo;

/// `at $2.50 an hour, on 2 GPUs`. Absent if neither is known.
pub(super) fn basis(run: &RunInfo) -> Option<String> {
    let parts = [
        run.price().map(|price| format!("at {price} an hour")),
        run.gpu_count().map(|gpus| format!("on {}", counted(gpus, "GPU"))),
    ];
    parts.into_iter().flatten().reduce(|price, gpus| format!("{price}, {gpus}"))
}

/// `basis` is that of the points' run.
pub(super) fn grid(points: &[&PointSummary], repeated: bool, basis: &str) -> Option<Grid> {
    GridBuilder::by_point(&format!("Cost and efficiency, {basis}"), points, repeated, |point| Some(point))
        .column("Output", "tok/s", |point| amount(point.rates.output_tokens_per_s))
        .column("Per GPU", "tok/s", |point| amount(point.output_tokens_per_s_per_gpu))
        .column("Cost per 1M", "output", |point| Some(money(point.cost?.per_million_output_tokens)))
        .column("Cost per 1M", "in and out", |point| point.cost?.per_million_tokens.map(money))
        .column("", "SLOs", |point| point.slo.as_ref().map(|result| slo::verdict(result).to_owned()))
        .finish()
}
