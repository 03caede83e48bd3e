//! What is particular to turns of a conversation, which are atoms with a source that open with a speaker's label.

use crate::memory::index::{Glance, Shard};
use crate::text::terms;

// How much more a turn counts if it gives a time, gives a name where one is asked for, or opens its conversation.
const FOR_A_TIME: f32 = 0.15;
const FOR_THE_NAME_ASKED: f32 = 0.15;
const FOR_OPENING: f32 = 0.15;
/// For each natural logarithm of its length over the usual one, within these bounds.
const FOR_LENGTH: f32 = 0.2;
const LENGTHS: (f32, f32) = (0.4, 1.6);
/// That of a turn that says something, which then stands level with a note.
const USUAL: f32 = 1.1;

/// The factor on a turn's score. Most turns are small talk, and hold no answer however well they match.
pub(super) fn substance(glance: &Glance, mean_words: f32, opens: bool, wants_name: bool) -> f32 {
    let given = glance.particulars;
    let gains = [
        (given.time, FOR_A_TIME),
        (given.name && wants_name, FOR_THE_NAME_ASKED),
        (opens, FOR_OPENING),
    ];
    let gained: f32 = gains
        .iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, gain)| 1.0 + gain)
        .product();
    let length = (glance.words as f32 / mean_words).clamp(LENGTHS.0, LENGTHS.1);
    gained * (1.0 + FOR_LENGTH * length.ln()) / USUAL
}

/// The query as it should be embedded. A speaker's name is in so many atoms that it would drown the
/// rest of the meaning, and keywords and the subject already count it.
pub(in crate::memory) fn without_speakers(shards: &[&Shard], query: &str) -> String {
    let spoken = Vec::from_iter(shards.iter().filter(|shard| shard.tally.has_speakers()));
    if spoken.is_empty() {
        return query.to_owned();
    }
    let is_speaker = |word: &&str| {
        let stems = terms::content_stems(word);
        matches!(&stems[..], [stem] if spoken.iter().any(|shard| shard.postings.term(stem).is_some_and(|it| shard.tally.is_speaker(it))))
    };
    let rest = Vec::from_iter(query.split(' ').filter(|word| !is_speaker(word))).join(" ");
    if terms::content_stems(&rest).is_empty() {
        query.to_owned()
    } else {
        rest
    }
}
