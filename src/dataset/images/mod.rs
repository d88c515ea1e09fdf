//! A row's own images, and their places in its messages.
//!
//! It takes two steps, so that a sample opens only the files of rows that it may keep: [`place`] leaves a slot for
//! each image, and an [`ImageReader`] fills the slots.

mod folder;
mod reader;
mod references;
#[cfg(test)]
mod tests;

use serde_json::Value;
use serde_json::value::RawValue;

pub(super) use self::reader::{ImageReader, media_type};
pub(super) use self::references::is_image_field;
use super::fields::{RowField, RowFields};
use super::layout::content_parts::NOT_TEXT;
use super::layout::{Play, RecordedConversation};
use super::skipped::SkipReason;
use super::{IMAGES_FIELD, LaterTurn};
use crate::model::record::UnusedKind;
use crate::protocol::{Image, Message, MessagePart, Role};

/// Where LLaVA's rows want an image.
pub(super) const MARK: &str = "<image>";
pub(super) const IN_LATER_TURN: SkipReason = "an image in a later turn; leave out --turns";
const TOO_FEW: SkipReason = "a place for an image that the row does not have";

/// The slot of a message's image part. Until it is filled, its bytes are the part's JSON.
pub(super) fn slot_of(part: &RawValue) -> MessagePart {
    slot(part.get().as_bytes().to_vec())
}

fn slot(json: Vec<u8>) -> MessagePart {
    MessagePart::Image(Image { media_type: "", bytes: json.into(), sha256: String::new(), original_bytes: 0 })
}

pub(super) fn is_image(part: &MessagePart) -> bool {
    matches!(part, MessagePart::Image(_))
}

pub(super) fn are_in(message: &Message) -> bool {
    message.parts.iter().any(is_image)
}

#[derive(Default)]
pub(super) struct Slots {
    /// The path, URL or data for each, in order.
    pub references: Vec<String>,
    /// Whether the prompt is whole without them: they come from fields, and its text marks no place for one.
    pub are_optional: bool,
}

/// For optional images that cannot be read. The text is then sent alone, and their fields are named as unused.
pub(super) fn leave_out(messages: &mut [Message], row: &RowFields<'_>, why: SkipReason) {
    messages.iter_mut().for_each(Message::remove_images);
    row.sent.borrow_mut().retain(|name| *name != IMAGES_FIELD);
    row.all().filter(|field| is_image_field(field)).for_each(RowField::mark_unused);
    row.image_problem.set(Some(why));
}

/// Gives each of the row's images a slot in the opening.
pub(super) fn place(
    conversation: &mut RecordedConversation,
    row: &RowFields<'_>,
    play: Play,
) -> Result<Slots, SkipReason> {
    let RecordedConversation { opening, later_turns, .. } = conversation;
    let has_parts = opening.iter().any(are_in);
    if row.prompt_alone {
        return if has_parts { Err(NOT_TEXT) } else { Ok(Slots::default()) };
    }
    if later_turns.iter().flat_map(LaterTurn::recorded_messages).any(are_in) {
        return Err(IN_LATER_TURN);
    }
    let are_optional = !has_parts && !opening.iter().any(|message| message.text().contains(MARK));
    let references =
        if has_parts { of_parts(opening, row)? } else { of_fields(opening, later_turns, row, play)? };
    if !references.is_empty() {
        row.note_sent(IMAGES_FIELD);
    }
    Ok(Slots { references, are_optional })
}

/// A part that names no image stands for the next of the row's.
fn of_parts(opening: &[Message], row: &RowFields<'_>) -> Result<Vec<String>, SkipReason> {
    let mut of_row = None;
    let mut references = Vec::new();
    for slot in opening.iter().flat_map(Message::images) {
        let part: Value = serde_json::from_slice(&slot.bytes).unwrap_or_default();
        if [&part["detail"], &part["image_url"]["detail"]].iter().any(|it| it.is_string() && *it != "auto") {
            row.note_unused("an image's detail".to_owned(), UnusedKind::Setting);
        }
        references.push(match references::in_value(&part).into_iter().next() {
            Some(reference) => reference,
            None => of_row.get_or_insert_with(|| references::take(row).into_iter()).next().ok_or(TOO_FEW)?,
        });
    }
    if of_row.is_some_and(|rest| rest.len() > 0) {
        note_left_over(row);
    }
    Ok(references)
}

fn of_fields(
    opening: &mut [Message],
    later_turns: &[LaterTurn],
    row: &RowFields<'_>,
    play: Play,
) -> Result<Vec<String>, SkipReason> {
    let mut references = references::take(row);
    // Without images, the mark is text like any other.
    if references.is_empty() {
        return Ok(references);
    }
    let is_marked_later = later_turns.iter().filter_map(LaterTurn::user_text).any(|text| text.contains(MARK));
    if is_marked_later && play == Play::TurnByTurn {
        return Err(IN_LATER_TURN);
    }
    for message in opening.iter_mut().filter(|message| message.role == Role::User) {
        message.parts = std::mem::take(&mut message.parts).into_iter().flat_map(split_at_marks).collect();
    }
    let marks = opening.iter().flat_map(Message::images).count();
    let unmarked = references.len().checked_sub(marks).ok_or(TOO_FEW)?;
    if unmarked > 0 && (is_marked_later || (marks > 0 && !later_turns.is_empty())) {
        note_left_over(row);
        references.truncate(marks);
        return Ok(references);
    }
    // One mark may stand for several images.
    let last_marked = opening.iter().rposition(are_in);
    let index = last_marked.or_else(|| opening.iter().position(|message| message.role == Role::User));
    let parts = &mut opening[index.ok_or("no user message")?].parts;
    let at = parts.iter().rposition(is_image).unwrap_or(0);
    parts.splice(at..at, vec![slot(Vec::new()); unmarked]);
    Ok(references)
}

/// The line breaks around a mark go with it, since a chat template adds its own.
fn split_at_marks(part: MessagePart) -> Vec<MessagePart> {
    match &part {
        MessagePart::Text(text) if text.contains(MARK) => {
            let slot_and_text = |piece: &str| {
                let text = (!piece.trim().is_empty()).then(|| piece.trim_matches('\n').to_owned());
                std::iter::once(slot(Vec::new())).chain(text.map(MessagePart::Text))
            };
            text.split(MARK).flat_map(slot_and_text).skip(1).collect()
        }
        _ => vec![part],
    }
}

fn note_left_over(row: &RowFields<'_>) {
    row.note_unused("images beyond those of the prompt".to_owned(), UnusedKind::Media);
}
