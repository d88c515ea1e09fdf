//! CSV and its relatives, with a header row that names the prompt column.

use super::delimited::{
    NO_SEPARATOR, Record, SEPARATORS, UnclosedQuote, first_records, is_spaced_like_prose, leading_record,
};
use super::{Content, Format, Visit, first_lines};
use crate::dataset::input::{Input, NOT_UTF8, TOO_LONG, count_lines};
use crate::dataset::json::same_name;
use crate::dataset::layout::column::Column;
use crate::dataset::layout::{CATEGORY_NAMES, ID_NAMES, Layout};
use crate::error::Result;

struct Table {
    separator: u8,
    /// Without the empty ones that trailing separators leave.
    names: Vec<String>,
    header_cells: usize,
    prompt: Column,
}

pub(super) fn recognise(input: &mut Input, column: Option<&str>) -> Result<Option<Box<dyn Format>>> {
    let Some((offset, table)) = find_header(input.pending(), column) else {
        return Ok(None);
    };
    input.consume(offset);
    if table.names.iter().filter(|name| same_name(name, &table.prompt.name)).count() > 1 {
        return Err(input.broken(input.line(), "two columns have the prompt column's name; rename one"));
    }
    next_record(input, table.separator)?;
    Ok(Some(Box::new(table)))
}

/// Looks past titles and export details for the header, and returns its offset.
fn find_header(head: &[u8], column: Option<&str>) -> Option<(usize, Table)> {
    let declared = first_lines(head).next().and_then(|(offset, _)| declared_separator(&head[offset..]));
    let mut separators = declared.map_or(SEPARATORS.to_vec(), |separator| vec![separator]);
    separators.push(NO_SEPARATOR);
    first_lines(head).enumerate().find_map(|(index, (offset, line))| {
        let opens_file = index == usize::from(declared.is_some());
        separators.iter().find_map(|&separator| {
            let records = first_records(&head[offset..], separator);
            let (header, rows) = records.split_first()?;
            let table = Table::with_header(header, separator, column)?;
            // A sentence can hold the word "text" between commas, so the name alone is not enough.
            let is_header = if separator == NO_SEPARATOR {
                opens_file || column.is_some() || head[..offset].ends_with(b"\n\n")
            } else if header.len() < 2 || !line.contains(&separator) && separator != b'\t' {
                false
            } else if column.is_some() || (opens_file && !is_spaced_like_prose(line, separator)) {
                true
            } else {
                let fitting = rows.iter().filter(|row| table.fits(row)).count();
                header.iter().all(|name| is_name(name)) && fitting * 2 > rows.len()
            };
            is_header.then_some((offset, table))
        })
    })
}

/// Excel's `sep=;` line.
fn declared_separator(text: &[u8]) -> Option<u8> {
    match text.strip_prefix(b"\"").unwrap_or(text).split_at_checked(4)? {
        (key, [separator, b'"' | b'\n', ..]) if key.eq_ignore_ascii_case(b"sep=") => Some(*separator),
        _ => None,
    }
}

/// Whether a cell could name a column, as opposed to being part of a sentence.
pub(super) fn is_name(cell: &str) -> bool {
    cell.len() <= 64 && cell.split_whitespace().count() <= 4 && !cell.ends_with(['.', '?', '!'])
}

impl Table {
    fn with_header(header: &[String], separator: u8, column: Option<&str>) -> Option<Self> {
        let names = &header[..=header.iter().rposition(|name| !name.is_empty())?];
        let prompt = Column::among(&names.iter().map(String::as_str).collect::<Vec<_>>(), column)?;
        Some(Self { separator, names: names.to_vec(), header_cells: header.len(), prompt })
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
    fn content(
        &self,
        record: Record,
        positions: [Option<usize>; 3],
    ) -> Result<Content<'static>, &'static str> {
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
        Ok(Content::Text { id: id?, category: category?, text: text?.unwrap_or_default() })
    }
}

impl Format for Table {
    fn description(&self) -> String {
        let kind = match self.separator {
            b',' | NO_SEPARATOR => "CSV".to_owned(),
            b'\t' => "TSV".to_owned(),
            other => format!("CSV separated by \"{}\"", other.escape_ascii()),
        };
        format!("{kind}, {}", self.prompt.description())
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
