//! CSV and its relatives, with a header row that names the prompt column.

use super::delimited::{NO_SEPARATOR, Record, UnclosedQuote, leading_record};
use super::table_start::{TableStart, table_starts};
use super::{Content, Format, Visit, is_comment};
use crate::base::error::Result;
use crate::dataset::input::{Input, NOT_UTF8, TOO_LONG, count_lines};
use crate::dataset::json::same_name;
use crate::dataset::layout::column::Column;
use crate::dataset::layout::{CATEGORY_NAMES, ID_NAMES, Layout};

struct Table {
    separator: u8,
    /// Without the empty ones that trailing separators leave.
    names: Vec<String>,
    header_cells: usize,
    prompt: Column,
    /// Set if text above the header is passed over.
    header_line: Option<u64>,
}

pub(super) fn recognise(input: &mut Input, column: Option<&str>) -> Result<Option<Box<dyn Format>>> {
    let found = table_starts(input.pending()).find_map(|start| {
        let table = Table::at(&start, column)?;
        (column.is_some() || table.is_believable(&start)).then_some((start.above.len(), table))
    });
    let Some((offset, table)) = found else {
        return Ok(None);
    };
    input.consume(offset);
    if table.names.iter().filter(|name| same_name(name, &table.prompt.name)).count() > 1 {
        return Err(input.broken(input.line(), "two columns have the prompt column's name; rename one"));
    }
    next_record(input, table.separator)?;
    Ok(Some(Box::new(table)))
}

/// Whether the text is a few lines at most, and ends with an empty row or a comment.
fn is_title(text: &[u8]) -> bool {
    let last = text.split(|byte| *byte == b'\n').rev().nth(1).unwrap_or_default().trim_ascii();
    count_lines(text) <= 5 && (last.is_empty() || last == b"\"\"" || is_comment(last))
}

impl Table {
    fn at(start: &TableStart, column: Option<&str>) -> Option<Self> {
        let names = &start.cells[..=start.cells.iter().rposition(|name| !name.is_empty())?];
        Some(Self {
            separator: start.separator,
            names: names.to_vec(),
            header_cells: start.cells.len(),
            prompt: Column::among(&names.iter().map(String::as_str).collect::<Vec<_>>(), column)?,
            header_line: (!start.opens_file).then(|| 1 + count_lines(start.above)),
        })
    }

    /// A sentence can hold the word "text" between commas, so a known name alone does not make a header.
    fn is_believable(&self, start: &TableStart) -> bool {
        if self.separator == NO_SEPARATOR {
            return start.opens_file || is_title(start.above);
        }
        let fitting = start.rows.iter().filter(|row| self.fits(row)).count();
        let is_regular = start.has_only_names() && fitting * 2 > start.rows.len();
        if start.is_spaced_like_prose() {
            start.names_id_or_category() || (start.opens_file && is_regular)
        } else {
            start.opens_file || is_regular
        }
    }

    /// With too many or too few cells, the prompt may be the wrong cell or only a part of one.
    fn fits(&self, cells: &[impl AsRef<[u8]>]) -> bool {
        let is_blank = |cell: &_| AsRef::<[u8]>::as_ref(cell).trim_ascii().is_empty();
        cells.len() == self.header_cells
            || cells.get(self.names.len()..).is_some_and(|extra| extra.iter().all(is_blank))
    }

    fn position(&self, wanted: &[&str]) -> Option<usize> {
        wanted.iter().find_map(|wanted| self.names.iter().position(|name| same_name(name, wanted)))
    }

    /// `positions` are those of the prompt, the id and the category.
    fn content(&self, record: Record, positions: [Option<usize>; 3]) -> Result<Content<'_>, &'static str> {
        let cells = record.cells?;
        if cells.len() < self.names.len() {
            return Err("fewer cells than the header has");
        }
        if !self.fits(&cells) {
            return Err("more cells than the header has; put quotes around text that holds the separator");
        }
        let [text, id, category] = positions.map(|position| {
            let cell = position.map(|position| str::from_utf8(&cells[position])).transpose();
            cell.map(|cell| cell.map(|cell| cell.trim().to_owned())).map_err(|_| NOT_UTF8)
        });
        Ok(Content::Text {
            id: id?,
            category: category?,
            text: text?.unwrap_or_default(),
            cells: Some((&self.names, cells)),
        })
    }
}

impl Format for Table {
    fn description(&self) -> String {
        let kind = match self.separator {
            b',' | NO_SEPARATOR => "CSV".to_owned(),
            b'\t' => "TSV".to_owned(),
            other => format!("CSV separated by \"{}\"", other.escape_ascii()),
        };
        let header = self.header_line.map_or_else(String::new, |line| format!(", header on line {line}"));
        format!("{kind}{header}, {}", self.prompt.description())
    }

    fn read(&self, input: &mut Input, visit: &mut Visit) -> Result<()> {
        let positions =
            [&[self.prompt.name.as_str()], ID_NAMES, CATEGORY_NAMES].map(|names| self.position(names));
        while let Some((line, record)) = next_record(input, self.separator)? {
            if !record.is_blank()
                && visit(line, self.content(record, positions).unwrap_or_else(Content::Unreadable))?
                    .is_break()
            {
                break;
            }
        }
        Ok(())
    }
}

fn next_record(input: &mut Input, separator: u8) -> Result<Option<(u64, Record)>> {
    loop {
        let line = input.line();
        match leading_record(input.pending(), separator) {
            Ok(record) if record.length < input.pending().len() || input.at_end() => {
                input.consume(record.length);
                return Ok((record.length > 0).then_some((line, record)));
            }
            _ if input.read_more()? => {}
            Ok(_) => return Err(input.broken(line, format!("this row is {TOO_LONG}; remove it"))),
            Err(UnclosedQuote(offset)) => {
                let problem =
                    "a quoted cell starts here and is not closed; close it, and double any quote in it";
                return Err(input.broken(line + count_lines(&input.pending()[..offset]), problem));
            }
        }
    }
}
