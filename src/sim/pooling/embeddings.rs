//! The body of a reply with embeddings. Its vectors are concatenated rather than serialised, since they are long.

use std::fmt::Write;

use serde_json::{Value, json};

use super::PoolingReply;
use super::request::{EmbedOptions, Encoding, PoolingEndpoint};
use super::vector::VectorWriter;
use crate::sim::Dialect::{LlamaServer, Vllm};
use crate::sim::InjectedFault::{
    DuplicateVector, NotFinite, UnstableVector, WrongCount, WrongDimensions, ZeroVector,
};
use crate::sim::hash;

pub(super) fn body(reply: &PoolingReply, options: &EmbedOptions) -> String {
    let mut out = String::new();
    if reply.request.endpoint == PoolingEndpoint::TeiEmbed {
        write_list(&mut out, reply, options, |out, _, writer, key| writer.write(out, key));
        return out;
    }
    let names_encoding = reply.state.config.engine == LlamaServer && options.encoding == Encoding::Base64;
    let item_end = if names_encoding { r#","encoding_format":"base64"}"# } else { "}" };
    out.push_str(envelope(reply).to_string().strip_suffix('}').expect("it is an object"));
    out.push_str(r#","data":"#);
    write_list(&mut out, reply, options, |out, index, writer, key| {
        let _ = write!(out, r#"{{"index":{index},"object":"embedding","embedding":"#);
        writer.write(out, key);
        out.push_str(item_end);
    });
    out.push('}');
    out
}

/// Every field but `data`.
fn envelope(reply: &PoolingReply) -> Value {
    let config = &reply.state.config;
    let tokens = reply.request.tokens();
    let mut fields = json!({"object": "list", "model": config.model});
    let mut usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
    if config.engine == Vllm {
        fields["id"] = json!(format!("embd-{}", reply.number));
        fields["created"] = json!(reply.state.unix_seconds());
        usage["completion_tokens"] = json!(0);
        usage["prompt_tokens_details"] = Value::Null;
        usage["completion_tokens_details"] = Value::Null;
    }
    if config.usage {
        fields["usage"] = usage;
    }
    fields
}

/// Gives `write_item` each input's index, and the writer and the key of its vector.
fn write_list(
    out: &mut String,
    reply: &PoolingReply,
    options: &EmbedOptions,
    write_item: impl Fn(&mut String, usize, &VectorWriter, u64),
) {
    let inputs = &reply.request.inputs;
    let count = inputs.len() - usize::from(reply.fault == Some(WrongCount));
    let healthy = VectorWriter::of_unit_vectors(options.dimensions, options.encoding);
    let spoiled = spoiled_writer(reply, options);
    out.push('[');
    for (index, tokens) in inputs[..count].iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        let writer = spoiled.as_ref().filter(|_| index + 1 == count).unwrap_or(&healthy);
        write_item(out, index, writer, vector_key(reply, tokens));
    }
    out.push(']');
}

/// For the last vector alone, so that a client must check them all to find it.
fn spoiled_writer(reply: &PoolingReply, options: &EmbedOptions) -> Option<VectorWriter> {
    let &EmbedOptions { dimensions, encoding } = options;
    match reply.fault? {
        WrongDimensions => Some(VectorWriter::of_unit_vectors(dimensions + 1, encoding)),
        NotFinite => Some(VectorWriter::of_unit_vectors(dimensions, encoding).with_nan()),
        ZeroVector => Some(VectorWriter::of_zeros(dimensions, encoding)),
        _ => None,
    }
}

fn vector_key(reply: &PoolingReply, tokens: &[u32]) -> u64 {
    let key = hash::of_tokens(reply.state.config.seed, tokens);
    match reply.fault {
        Some(DuplicateVector) => 0,
        Some(UnstableVector) => hash::mix(key, reply.number),
        _ => key,
    }
}
