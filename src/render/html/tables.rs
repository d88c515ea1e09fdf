//! A grid as a table, which scrolls sideways by itself where the window is too narrow.

use maud::{Markup, html};

use super::left_out;
use crate::render::grid::Grid;

const MAX_COLUMNS: usize = 28;

pub(super) fn table(grid: &Grid) -> Markup {
    let is_text: Vec<bool> =
        (0..grid.columns.len().min(MAX_COLUMNS)).map(|column| grid.is_text(column)).collect();
    html! {
        .scroll tabindex="0" { table {
            thead {
                tr {
                    @for (column, &is_text) in grid.columns.iter().zip(&is_text) {
                        th class=[is_text.then_some("text")] {
                            @if column.name.is_empty() { (column.detail) } @else { (column.name) " " span { (column.detail) } }
                        }
                    }
                }
            }
            tbody {
                @for row in &grid.rows {
                    tr { @for (cell, &is_text) in row.iter().zip(&is_text) { td class=[is_text.then_some("text")] { (cell) } } }
                }
            }
        } }
        (left_out(MAX_COLUMNS, grid.columns.len(), "columns"))
    }
}
