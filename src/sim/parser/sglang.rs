//! SGLang never fails: it drops a message of an unknown channel, and takes text outside messages for the answer.

use super::{OutputChannel, ReplyParser, ends_message, known_channel};
use crate::sim::vocabulary::{ASSISTANT, CHANNEL, COMMENTARY, FIRST_CONTROL_ID, MESSAGE, Token};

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
            Self::ChannelName if *token == COMMENTARY[0] => {
                *self = Self::Header(Some(OutputChannel::Arguments))
            }
            Self::ChannelName => *self = Self::Header(known_channel(&token.text)),
            Self::Header(channel) if *token == MESSAGE => {
                *self = Self::Body(channel);
                return channel?.of_header_end();
            }
            Self::Header(_) => {}
            Self::Body(_) if ends_message(token) => *self = Self::Outside,
            Self::Body(channel) => return channel,
        }
        None
    }
}
