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
    let main = points.first()?.main_metrics();
    GridBuilder::by_point(&format!("Cost and efficiency, {basis}"), points, repeated, |point| Some(point))
        .column(main.title, main.unit, |point| amount(point.rates.main()))
        .column("Per GPU", main.unit, |point| amount(point.throughput_per_gpu()))
        .column("Cost per 1M", main.priced_tokens_in_short, |point| Some(money(point.cost?.main())))
        .column("Cost per 1M", "in and out", |point| point.cost?.of_input_and_output().map(money))
        .column("", "SLOs", |point| point.slo.as_ref().map(|result| slo::verdict(result).to_owned()))
        .finish()
}
