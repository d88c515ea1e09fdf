//! An image in a message, and how it is kept out of what is stored or shown.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde_json::Value;

use crate::base::digest;

const BASE64_MARK: &str = ";base64,";

/// An image file's bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Image {
    /// Like `image/png`.
    pub media_type: &'static str,
    pub bytes: Bytes,
    pub sha256: String,
}

impl Image {
    pub fn new(media_type: &'static str, bytes: Vec<u8>) -> Self {
        Self { media_type, sha256: digest::of_bytes(&bytes), bytes: bytes.into() }
    }

    pub(super) fn base64(&self) -> String {
        BASE64_STANDARD.encode(&self.bytes)
    }

    pub(super) fn data_url(&self) -> String {
        let mut url = format!("data:{}{BASE64_MARK}", self.media_type);
        BASE64_STANDARD.encode_string(&self.bytes, &mut url);
        url
    }
}

/// Puts `sha256:…` in the place of each image's data in a request's body.
pub(crate) fn replace_images_by_hashes(body: &mut Value) {
    match body {
        Value::Array(items) => items.iter_mut().for_each(replace_images_by_hashes),
        Value::Object(fields) => {
            let is_base64_source = fields.get("type").is_some_and(|kind| kind == "base64");
            for (name, field) in fields {
                let base64 = match (name.as_str(), field.as_str()) {
                    ("data", data) if is_base64_source => data,
                    ("url" | "image_url", Some(url)) => url.split_once(BASE64_MARK).map(|(_, data)| data),
                    _ => None,
                };
                match base64.and_then(|data| BASE64_STANDARD.decode(data).ok()) {
                    Some(bytes) => *field = format!("sha256:{}", digest::of_bytes(bytes)).into(),
                    None => replace_images_by_hashes(field),
                }
            }
        }
        _ => {}
    }
}
