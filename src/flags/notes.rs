//! The file of `--notes`.

use std::path::Path;

use crate::base::error::{Error, Result};
use crate::base::text;

const MAX_BYTES: usize = 16_000;

pub(crate) fn read(path: &Path) -> Result<String> {
    let refusal = |why: String| Error::Input(format!("--notes {}: {why}", path.display()));
    let notes =
        text::read_file(path).map_err(|error| refusal(format!("{error}. Name a file of plain text")))?;
    if notes.len() > MAX_BYTES {
        return Err(refusal(format!("it has over {MAX_BYTES} bytes, the limit: shorten it")));
    }
    Ok(notes)
}
