//! Parquet, read page by page. Each row becomes a JSON object, so that every layout applies to it.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::reader::RowIter;
use parquet::record::{Field, Row};
use serde::ser::{Serialize, Serializer};

use super::{RowContent, RowVisitor};
use crate::base::error::{Error, Result};
use crate::base::text::{printable, shortened};
use crate::dataset::images;
use crate::dataset::reader::{MAX_ROW_BYTES, TOO_LONG};

/// The magic number, and the first byte of the Thrift structure that follows it.
pub(super) const SIGNATURE: &[u8] = b"PAR1\x15";
/// The library's default of 1,024 would hold a gigabyte of long prompts at once.
const ROWS_PER_BATCH: usize = 16;
/// A value takes about 60 bytes while its row is read, however well it is compressed.
const MAX_VALUES_PER_ROW: i64 = 2_000_000;
const MAX_CAUSE_BYTES: usize = 200;

pub(super) struct ParquetFile {
    name: String,
    rows: RowIter<'static>,
}

impl ParquetFile {
    pub fn open(path: &Path) -> Result<Self> {
        let name = printable(&path.to_string_lossy());
        let open = || SerializedFileReader::new(File::open(path)?);
        let reader = without_panic(open).map_err(|cause| unreadable(&name, &cause))?;
        if reader.metadata().row_groups().iter().any(has_huge_rows) {
            return Err(Error::Input(format!(
                "{name}: its rows have over {MAX_VALUES_PER_ROW} values each, the limit; leave out its longest lists"
            )));
        }
        let rows = RowIter::from_file_into(Box::new(reader)).with_batch_size(ROWS_PER_BATCH);
        Ok(Self { name, rows })
    }

    /// A row's number, from 1, stands for its line.
    pub fn read(mut self, visit: &mut RowVisitor) -> Result<()> {
        for number in 1.. {
            let next = without_panic(|| self.rows.next().transpose()?.map(|row| row_json(&row)).transpose());
            let Some(json) =
                next.map_err(|cause| unreadable(&format!("{}, row {number}", self.name), &cause))?
            else {
                break;
            };
            let content = if json.len() > MAX_ROW_BYTES {
                RowContent::Unreadable(TOO_LONG)
            } else {
                RowContent::Object(serde_json::from_str(&json).expect("a row is written as an object"))
            };
            if visit(number, content)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

fn has_huge_rows(group: &RowGroupMetaData) -> bool {
    let values = group.columns().iter().map(ColumnChunkMetaData::num_values).fold(0, i64::saturating_add);
    values / group.num_rows().max(1) > MAX_VALUES_PER_ROW
}

/// The library's reader of rows panics on some damaged files, and on types that it does not know.
fn without_panic<T>(read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, ParquetError> {
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(ParquetError::General("its reader failed".to_owned())))
}

fn unreadable(place: &str, cause: &ParquetError) -> Error {
    let cause = printable(&shortened(&cause.to_string(), MAX_CAUSE_BYTES));
    Error::Input(format!(
        "{place}: this is damaged, cut off or not Parquet ({cause}); download or export it again"
    ))
}

fn row_json(row: &Row) -> Result<String, ParquetError> {
    serde_json::to_string(&RowAsJson(row)).map_err(|cause| ParquetError::External(cause.into()))
}

struct RowAsJson<'a>(&'a Row);
struct FieldAsJson<'a>(&'a Field);

impl Serialize for RowAsJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.get_column_iter().map(|(name, field)| (name, FieldAsJson(field))))
    }
}

impl Serialize for FieldAsJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Field::Null => serializer.serialize_none(),
            Field::Bool(value) => value.serialize(serializer),
            Field::Byte(value) => value.serialize(serializer),
            Field::Short(value) => value.serialize(serializer),
            Field::Int(value) => value.serialize(serializer),
            Field::Long(value) => value.serialize(serializer),
            Field::UByte(value) => value.serialize(serializer),
            Field::UShort(value) => value.serialize(serializer),
            Field::UInt(value) => value.serialize(serializer),
            Field::ULong(value) => value.serialize(serializer),
            Field::Float16(value) => value.to_f32().serialize(serializer),
            Field::Float(value) => value.serialize(serializer),
            Field::Double(value) => value.serialize(serializer),
            Field::Str(text) => text.serialize(serializer),
            Field::Bytes(bytes) if images::media_type(bytes.data()).is_some() => {
                serializer.collect_map([("bytes", BASE64_STANDARD.encode(bytes.data()))])
            }
            // Some writers do not mark text as such. Other bytes are never sent as a prompt.
            Field::Bytes(bytes) => match bytes.as_utf8() {
                Ok(text) => text.serialize(serializer),
                Err(_) => serializer.collect_map([("bytes", bytes.len())]),
            },
            Field::TimestampMillis(ms) => moment(Timestamp::from_millisecond(*ms)).serialize(serializer),
            Field::TimestampMicros(us) => moment(Timestamp::from_microsecond(*us)).serialize(serializer),
            Field::Decimal(_) | Field::Date(_) | Field::TimeMillis(_) | Field::TimeMicros(_) => {
                serializer.collect_str(self.0)
            }
            // A struct has the keys of every row's, so one tool's schema would list all other tools' parameters.
            Field::Group(row) => {
                let present = row.get_column_iter().filter(|(_, field)| **field != Field::Null);
                serializer.collect_map(present.map(|(name, field)| (name, FieldAsJson(field))))
            }
            Field::ListInternal(list) => serializer.collect_seq(list.elements().iter().map(FieldAsJson)),
            Field::MapInternal(map) => serializer
                .collect_map(map.entries().iter().map(|(key, value)| (key_text(key), FieldAsJson(value)))),
        }
    }
}

fn moment(time: Result<Timestamp, jiff::Error>) -> Option<String> {
    Some(time.ok()?.to_string())
}

fn key_text(key: &Field) -> String {
    match key {
        Field::Str(text) => text.clone(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use crate::dataset::test_support::{
        ALL, assert_refused, gzipped, parquet_fixture, read, select, texts, unused,
    };

    #[test]
    fn each_writer_and_codec_gives_the_prompts_of_the_same_rows_as_json() {
        let expected = read(parquet_fixture("rows.jsonl")).prompts;
        assert_eq!(expected.len(), 40);
        let codecs =
            ["none", "snappy", "gzip", "zstd", "lz4", "brotli"].map(|codec| format!("pyarrow-{codec}"));
        for writer in codecs.iter().map(String::as_str).chain(["polars", "duckdb"]) {
            let dataset = read(parquet_fixture(&format!("{writer}.parquet")));
            assert_eq!(dataset.prompts, expected, "{writer}");
            assert_eq!(dataset.scan.layout, "Parquet, OpenAI messages");
            assert_eq!(unused(&dataset), [""; 0]);
        }
    }

    #[test]
    fn bytes_are_sent_only_if_they_are_text() {
        let dataset = read(parquet_fixture("bytes.parquet"));
        assert_eq!(texts(&dataset), ["Unmarked text"]);
        assert_eq!(unused(&dataset), ["audio"]);
    }

    #[test]
    fn a_small_file_of_huge_rows_is_refused() {
        assert_refused(select(parquet_fixture("huge-row.parquet"), &ALL), "values each, the limit");
    }

    #[test]
    fn a_damaged_file_is_refused_and_never_a_crash() {
        let whole = parquet_fixture("pyarrow-none.parquet");
        assert_refused(select(&whole[..whole.len() / 2], &ALL), "damaged, cut off");
        assert_refused(select(gzipped(&whole), &ALL), "save it as a file");
        let mut refused = 0;
        for at in (5..whole.len()).step_by(37) {
            let mut damaged = whole.clone();
            damaged[at] ^= 0x55;
            refused += usize::from(select(damaged, &ALL).is_err());
        }
        assert!(refused > 20, "{refused}");
    }
}
