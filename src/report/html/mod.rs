//! The page that every archive holds: one file, with no script and nothing to fetch.

use maud::{DOCTYPE, html};

use super::grid::{Width, grids};
use super::phrases;
use crate::analysis::Curve;

const STYLE: &str = ":root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
.scroll, pre { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; text-align: right; border-bottom: 1px solid #8884 }";

pub(crate) fn html(curves: &[Curve]) -> String {
    let summary = &curves[0].joined;
    let run = &summary.run;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (phrases::headline(run)) }
                style { (STYLE) }
            }
            body {
                h1 { (phrases::headline(run)) }
                p { (phrases::setting(run)) }
                @for caveat in phrases::caveats(summary) { p { strong { (caveat) } } }
                @for grid in grids(summary, Width::Wide) {
                    h2 { (grid.title) }
                    .scroll { table {
                        tr { @for column in &grid.columns { th { (column.heading()) } } }
                        @for row in &grid.rows { tr { @for cell in row { td { (cell) } } } }
                    } }
                }
                ul { @for finding in &summary.findings {
                    li { strong { (phrases::severity(finding.severity)) ": " } (finding.message) " " (finding.advice) }
                } }
                details { summary { "Plan and provenance" } pre { (super::json(run)) } }
                p { "Measured with " (phrases::tool(&run.tool)) "." }
            }
        }
    };
    page.into_string()
}
