//! The token ids that some engines add to a stream.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::lazy_json::BoundedVec;

/// The key of SGLang's `sglext` that holds a list of ids for each choice.
pub(crate) const SGLANG_IDS_KEY: &str = "output_ids";

/// `None` for any other JSON. The field is an extension, so another server may give its name another shape.
pub(crate) fn parse(list: &[u8]) -> Option<Vec<u32>> {
    serde_json::from_slice(list).ok()
}

/// Reads only the end of the list, which may hold a whole prompt.
pub(super) fn last_two(list: &RawValue) -> Option<[u32; 2]> {
    let mut from_end = list.get().strip_prefix('[')?.strip_suffix(']')?.rsplit(',');
    let mut next = || from_end.next()?.trim().parse().ok();
    let last = next()?;
    Some([next()?, last])
}

/// The first choice's list.
pub(super) fn in_sglext(sglext: &RawValue) -> Option<&RawValue> {
    #[derive(Deserialize)]
    struct SglExt<'a> {
        #[serde(borrow)]
        output_ids: BoundedVec<&'a RawValue, 1>,
    }
    serde_json::from_str::<SglExt<'_>>(sglext.get()).ok()?.output_ids.0.pop()
}
