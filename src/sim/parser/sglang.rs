//! SGLang never fails: it drops a message of an unknown channel, and takes text outside messages for the answer.

use super::{OutputChannel, ReplyParser, known_channel};
use crate::sim::vocabulary::{ASSISTANT, CHANNEL, END, FIRST_CONTROL_ID, MESSAGE, RETURN, Token};

#[derive(Default)]
pub(super) enum HarmonyParser {
    #[default]
    Outside,
    ChannelName,
    Header(Option<OutputChannel>),
    Body(Option<OutputChannel>),
}

impl ReplyParser for HarmonyParser {
    fn read(&mut self, token: &Token) -> Option<OutputChannel> {
        match *self {
            Self::Outside if *token == CHANNEL => *self = Self::ChannelName,
            Self::Outside if *token == ASSISTANT || token.id >= FIRST_CONTROL_ID => {}
            Self::Outside => return Some(OutputChannel::Answer),
            Self::ChannelName => *self = Self::Header(known_channel(&token.text)),
            Self::Header(channel) if *token == MESSAGE => *self = Self::Body(channel),
            Self::Header(_) => {}
            Self::Body(_) if [END, RETURN].contains(token) => *self = Self::Outside,
            Self::Body(channel) => return channel,
        }
        None
    }
}
