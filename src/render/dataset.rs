//! What `dataset inspect` shows.

use serde_json::json;

use super::Render;
use super::document::{Block, Document, TextTable};
use crate::dataset::inspect::{Inspection, Lengths};

/// JSON and CSV list them all.
const MAX_CATEGORIES_SHOWN: usize = 20;
const STATISTICS: [&str; 7] = ["min", "mean", "p50", "p90", "p99", "max", "total"];

impl Render for Inspection {
    fn document(&self) -> Document {
        let tables = [
            overview_table(self),
            length_table(self),
            category_table(self),
            skipped_table(self),
            unused_table(self),
            prompt_table(self),
        ];
        let with_rows = tables.into_iter().filter(|table| !table.rows.is_empty());
        vec![Block::Group(with_rows.map(Block::TextTable).collect())]
    }

    fn json(&self) -> String {
        super::json(self)
    }

    /// One fact a row.
    fn csv(&self) -> String {
        let mut rows = Vec::new();
        for (name, value) in overview(self) {
            rows.push(json!(["dataset", name.to_lowercase().replace(' ', "_"), value]));
        }
        for (unit, lengths) in [("characters", &self.characters), ("tokens", &self.tokens)] {
            for (name, value) in STATISTICS.iter().zip(statistics(lengths)) {
                // As text, since JSON would write a whole number as `12.0`.
                rows.push(json!([unit, name, value.to_string()]));
            }
        }
        for category in &self.categories {
            rows.push(json!(["category", category.name, category.prompts]));
        }
        for skipped in &self.skipped {
            rows.push(json!(["skipped_rows", skipped.reason, skipped.rows]));
            rows.push(json!(["skipped_first_line", skipped.reason, skipped.first_line]));
        }
        for prompt in &self.first_prompts {
            rows.push(json!(["prompt", prompt.id, prompt.text]));
        }
        for (name, value) in further_facts(self) {
            rows.push(json!(["dataset", name.to_lowercase().replace(' ', "_"), value]));
        }
        for field in &self.unused_fields {
            rows.push(json!(["unused_field", field.name, field.rows]));
        }
        super::csv::table("section name value", rows)
    }
}

fn overview(inspection: &Inspection) -> [(&'static str, String); 7] {
    [
        ("File", inspection.file.clone()),
        ("Layout", inspection.layout.clone()),
        ("Rows", inspection.rows.to_string()),
        ("Prompts", inspection.prompts.to_string()),
        ("Distinct prompts", inspection.distinct_prompts.to_string()),
        ("Skipped rows", inspection.skipped.iter().map(|skipped| skipped.rows).sum::<u64>().to_string()),
        ("Tokenizer", inspection.tokenizer.clone()),
    ]
}

/// Those that not every file has.
fn further_facts(inspection: &Inspection) -> Vec<(&'static str, String)> {
    let mut facts = Vec::new();
    if let Some(hub) = &inspection.hub {
        facts.push(("Revision", hub.revision.clone()));
    }
    if !inspection.sent_fields.is_empty() {
        facts.push(("Also sent", inspection.sent_fields.join(", ")));
    }
    if inspection.images > 0 {
        let mean_kb = inspection.image_bytes as f64 / inspection.images as f64 / 1e3;
        facts.push((
            "Images",
            format!("{}, of {mean_kb:.1} kB on average; not in the lengths", inspection.images),
        ));
    }
    if inspection.conversations > 0 {
        facts.push(("With later turns", format!("{}, which only --turns sends", inspection.conversations)));
    }
    facts
}

/// In the order of [`STATISTICS`].
fn statistics(lengths: &Lengths) -> [f64; 7] {
    let Lengths { min, mean, p50, p90, p99, max, total } = *lengths;
    [min as f64, mean, p50, p90, p99, max as f64, total as f64]
}

fn text_table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> TextTable {
    TextTable {
        header: header.iter().map(|&name| name.to_owned()).collect(),
        rows: rows.into_iter().collect(),
    }
}

/// The file's name serves as the header.
fn overview_table(inspection: &Inspection) -> TextTable {
    let [header, rows @ ..] = overview(inspection).map(|(name, value)| vec![name.to_owned(), value]);
    let further = further_facts(inspection).into_iter().map(|(name, value)| vec![name.to_owned(), value]);
    TextTable { header, rows: rows.into_iter().chain(further).collect() }
}

fn length_table(inspection: &Inspection) -> TextTable {
    let row = |unit: &str, lengths: &Lengths| {
        let mut cells = vec![unit.to_owned()];
        cells.extend(statistics(lengths).map(|value| ((value * 10.0).round() / 10.0).to_string()));
        cells
    };
    let header = [&["Prompt length"], &STATISTICS[..]].concat();
    text_table(&header, [row("Characters", &inspection.characters), row("Tokens", &inspection.tokens)])
}

fn category_table(inspection: &Inspection) -> TextTable {
    let categories = &inspection.categories;
    let (shown, others) = categories.split_at(categories.len().min(MAX_CATEGORIES_SHOWN));
    let mut rows: Vec<_> =
        shown.iter().map(|category| vec![category.name.clone(), category.prompts.to_string()]).collect();
    if !others.is_empty() {
        let prompts: u64 = others.iter().map(|category| category.prompts).sum();
        rows.push(vec![format!("({} more)", others.len()), prompts.to_string()]);
    }
    text_table(&["Category", "Prompts"], rows)
}

fn skipped_table(inspection: &Inspection) -> TextTable {
    let rows = inspection.skipped.iter().map(|skipped| {
        vec![skipped.reason.clone(), skipped.rows.to_string(), skipped.first_line.to_string()]
    });
    text_table(&["Skipped for", "Rows", "First line"], rows)
}

fn unused_table(inspection: &Inspection) -> TextTable {
    let rows = inspection.unused_fields.iter();
    let rows =
        rows.map(|field| vec![field.name.clone(), field.rows.to_string(), field.kind.words().to_owned()]);
    text_table(&["Not sent (see --prompt-template)", "Rows", "Holds"], rows)
}

fn prompt_table(inspection: &Inspection) -> TextTable {
    let rows = inspection.first_prompts.iter().map(|prompt| vec![prompt.id.clone(), prompt.text.clone()]);
    text_table(&["Id", "Prompt"], rows)
}
