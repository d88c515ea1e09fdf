//! Writes an inspection in each output format.

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};

use crate::base::text::{markdown_escaped, never_a_formula};
use crate::dataset::inspect::{Inspection, Lengths};

/// JSON and CSV list them all.
const MAX_CATEGORIES_SHOWN: usize = 20;
const STATISTICS: [&str; 7] = ["min", "mean", "p50", "p90", "p99", "max", "total"];

/// One small table of the output for people.
struct Section {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

pub(crate) fn table(inspection: &Inspection) -> String {
    let tables = sections(inspection).into_iter().map(|section| {
        let mut table = section.into_table();
        table.load_style(presets::UTF8_FULL_CONDENSED);
        table.set_content_arrangement(ContentArrangement::Dynamic).set_width(80);
        format!("{table}\n")
    });
    tables.collect()
}

pub(crate) fn markdown(inspection: &Inspection) -> String {
    let tables = sections(inspection).into_iter().map(|mut section| {
        for cell in section.rows.iter_mut().flatten().chain(&mut section.header) {
            *cell = markdown_escaped(cell);
        }
        format!("{}\n", section.into_table().load_style(presets::ASCII_MARKDOWN))
    });
    tables.collect::<Vec<_>>().join("\n")
}

pub(crate) fn json(inspection: &Inspection) -> String {
    serde_json::to_string_pretty(inspection).expect("an inspection has only string keys") + "\n"
}

/// One fact a row.
pub(crate) fn csv(inspection: &Inspection) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut write = |section: &str, name: &str, value: &str| {
        writer.write_record([section, name, value].map(never_a_formula)).expect("writing to memory");
    };
    write("section", "name", "value");
    for (name, value) in overview(inspection) {
        write("dataset", &name.to_lowercase().replace(' ', "_"), &value);
    }
    for (unit, lengths) in [("characters", &inspection.characters), ("tokens", &inspection.tokens)] {
        for (name, value) in STATISTICS.iter().zip(statistics(lengths)) {
            write(unit, name, &value.to_string());
        }
    }
    for category in &inspection.categories {
        write("category", &category.name, &category.prompts.to_string());
    }
    for skipped in &inspection.skipped {
        write("skipped_rows", &skipped.reason, &skipped.rows.to_string());
        write("skipped_first_line", &skipped.reason, &skipped.first_line.to_string());
    }
    for preview in &inspection.first_prompts {
        write("prompt", &preview.id, &preview.text);
    }
    String::from_utf8_lossy(&writer.into_inner().expect("writing to memory")).into_owned()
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

/// In the order of [`STATISTICS`].
fn statistics(lengths: &Lengths) -> [f64; 7] {
    let Lengths { min, mean, p50, p90, p99, max, total } = *lengths;
    [min as f64, mean, p50, p90, p99, max as f64, total as f64]
}

fn sections(inspection: &Inspection) -> Vec<Section> {
    let [(label, file), facts @ ..] = overview(inspection);
    let facts = facts.map(|(name, value)| vec![name.to_owned(), value]);
    let lengths =
        [("Characters", &inspection.characters), ("Tokens", &inspection.tokens)].map(|(unit, lengths)| {
            let figures = statistics(lengths).map(|value| ((value * 10.0).round() / 10.0).to_string());
            [unit.to_owned()].into_iter().chain(figures).collect()
        });
    let skipped = (inspection.skipped.iter()).map(|skipped| {
        vec![skipped.reason.clone(), skipped.rows.to_string(), skipped.first_line.to_string()]
    });
    let previews =
        inspection.first_prompts.iter().map(|preview| vec![preview.id.clone(), preview.text.clone()]);
    let sections = [
        Section::new(&[label, &file], facts),
        Section::new(&[&["Prompt length"], &STATISTICS[..]].concat(), lengths),
        Section::new(&["Category", "Prompts"], category_rows(inspection)),
        Section::new(&["Skipped for", "Rows", "First line"], skipped),
        Section::new(&["Id", "Prompt"], previews),
    ];
    sections.into_iter().filter(|section| !section.rows.is_empty()).collect()
}

fn category_rows(inspection: &Inspection) -> Vec<Vec<String>> {
    let (shown, others) =
        inspection.categories.split_at(inspection.categories.len().min(MAX_CATEGORIES_SHOWN));
    let mut rows: Vec<_> =
        shown.iter().map(|category| vec![category.name.clone(), category.prompts.to_string()]).collect();
    if !others.is_empty() {
        let prompts: u64 = others.iter().map(|category| category.prompts).sum();
        rows.push(vec![format!("({} more)", others.len()), prompts.to_string()]);
    }
    rows
}

impl Section {
    fn new(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        Self {
            header: header.iter().map(|&name| name.to_owned()).collect(),
            rows: rows.into_iter().collect(),
        }
    }

    fn into_table(self) -> Table {
        let mut table = Table::new();
        table.set_header(self.header).add_rows(&self.rows);
        for (index, column) in table.column_iter_mut().enumerate() {
            if self.rows.iter().all(|row| row[index].parse::<f64>().is_ok()) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table
    }
}
