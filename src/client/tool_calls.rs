//! Joins the deltas of a reply's tool calls. Those of parallel calls may be interleaved.

use crate::protocol::{CallKey, ToolCall};

/// Each delta looks for its call among them. Further ones are added to the last.
const MAX_CALLS: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct StreamedCalls(Vec<StreamedCall>);

#[derive(Debug, Default)]
struct StreamedCall {
    key: CallKey,
    name: Vec<u8>,
    arguments: Vec<u8>,
}

impl StreamedCalls {
    pub(super) fn add(&mut self, key: CallKey, name: &[u8], arguments: &[u8]) {
        if name.is_empty() && arguments.is_empty() && key.id.is_none() {
            return;
        }
        let found = if name.is_empty() { self.continued_by(&key) } else { self.named_by(&key) };
        if found.is_none() && self.0.len() < MAX_CALLS {
            self.0.push(StreamedCall { key, ..StreamedCall::default() });
        }
        let index = found.unwrap_or(self.0.len() - 1);
        let call = &mut self.0[index];
        // Some servers repeat the name in every delta, and others stream it in pieces.
        if call.name != name {
            call.name.extend_from_slice(name);
        }
        call.arguments.extend_from_slice(arguments);
    }

    /// Of a whole call, whether its name and whether its arguments have yet to come.
    pub(super) fn lacks(&self, key: &CallKey, name: &[u8]) -> (bool, bool) {
        let has_no_key = *key == CallKey::default();
        let found = self.by_id(key).or_else(|| self.by_index(key));
        let last_alike = || self.0.iter().rposition(|call| has_no_key && call.name == name);
        match found.or_else(last_alike) {
            Some(index) => (self.0[index].name.is_empty(), self.0[index].arguments.is_empty()),
            None => (true, true),
        }
    }

    fn named_by(&self, key: &CallKey) -> Option<usize> {
        let index = self.0.iter().rposition(|call| key.is_same_call(&call.key));
        index.or_else(|| self.by_index(key).filter(|&index| self.0[index].name.is_empty()))
    }

    fn continued_by(&self, key: &CallKey) -> Option<usize> {
        let exact = self.0.iter().rposition(|call| key.is_same_call(&call.key));
        if let Some(index) = exact.or_else(|| self.by_id(key)).or_else(|| self.by_index(key)) {
            return Some(index);
        }
        let opens_another = key.index.is_some() && self.0.last()?.key.index.is_some();
        if opens_another { None } else { self.0.len().checked_sub(1) }
    }

    fn by_id(&self, key: &CallKey) -> Option<usize> {
        self.0.iter().rposition(|call| key.id.is_some() && call.key.id == key.id)
    }

    fn by_index(&self, key: &CallKey) -> Option<usize> {
        self.0.iter().rposition(|call| key.index.is_some() && call.key.index == key.index)
    }

    /// Those that have a name.
    pub fn count(&self) -> u32 {
        self.0.iter().filter(|call| !call.name.is_empty()).count() as u32
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.0.iter().map(|call| call.name.capacity() + call.arguments.capacity()).sum()
    }

    /// An id or a name is empty if the server sent none.
    pub fn to_vec(&self) -> Vec<ToolCall> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let whole = |call: &StreamedCall| ToolCall {
            id: call.key.id.as_deref().map(text).unwrap_or_default(),
            name: text(&call.name),
            arguments: text(&call.arguments),
        };
        self.0.iter().map(whole).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each delta is an index, an id, a name and arguments.
    fn joined(deltas: &[(Option<u64>, &str, &str, &str)]) -> Vec<String> {
        let mut calls = StreamedCalls::default();
        for &(index, id, name, arguments) in deltas {
            let id = (!id.is_empty()).then(|| id.into());
            calls.add(CallKey { index, id }, name.as_bytes(), arguments.as_bytes());
        }
        calls.to_vec().iter().map(|call| format!("{}{}", call.name, call.arguments)).collect()
    }

    #[test]
    fn calls_are_told_apart_however_a_server_keys_them() {
        let (first, second) = (Some(0), Some(1));
        let interleaved =
            [(first, "a", "f", "{"), (second, "b", "g", "["), (first, "", "", "}"), (second, "", "", "]")];
        let one_index =
            [(first, "a", "f", "{"), (first, "", "", "}"), (first, "b", "g", "["), (first, "", "", "]")];
        let only_ids =
            [(None, "a", "f", "{"), (None, "b", "g", "["), (None, "a", "", "}"), (None, "b", "", "]")];
        let no_keys = [(None, "", "f", "{"), (None, "", "", "}"), (None, "", "g", "["), (None, "", "", "]")];
        let names_again =
            [(first, "a", "f", "{"), (first, "a", "f", "}"), (second, "", "g", "["), (second, "", "g", "]")];
        let ids_first =
            [(first, "a", "", ""), (first, "", "f", "{}"), (second, "b", "", ""), (second, "b", "g", "[]")];
        let one_id =
            [(first, "a", "f", "{"), (second, "a", "g", "["), (first, "a", "", "}"), (second, "a", "", "]")];
        for deltas in [interleaved, one_index, only_ids, no_keys, names_again, ids_first, one_id] {
            assert_eq!(joined(&deltas), ["f{}", "g[]"], "{deltas:?}");
        }
        assert_eq!(joined(&[(first, "a", "get_", ""), (first, "", "time", "{}")]), ["get_time{}"]);
        assert_eq!(joined(&[(first, "a", "f", "{}"), (second, "", "", "[]")]), ["f{}", "[]"]);
    }
}
