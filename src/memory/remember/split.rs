//! Splits a text into memories, but only where each piece stands alone.

use crate::text::lexicon::{self, WordSet, word_set};
use crate::text::normalize::trim;
use crate::text::size::length;
use crate::text::{sentences, span_in};

const MOST_PIECES: usize = 8;
const SHORTEST_PIECE: usize = 8;
const SHORTEST_SPLIT_PROSE: usize = 260;
const LONGEST_HEADING: usize = 200;

/// Words that point back at an earlier sentence from anywhere in their own.
static POINTERS: WordSet = word_set!(
    "it its they them their he him his she her this that these those there both latter former
    same such instead too either otherwise"
);
/// Words that tie a sentence to the one before when they open it.
static OPENERS: WordSet = word_set!(
    "and but or so then also however therefore thus because although yet still next after afterwards
    finally first second third unless except only if when once never not for"
);
/// Words by which one part of a text governs the others, so that none may stand without it.
static FRAMES: WordSet = word_set!(
    "following below above false untrue wrong myths rejected hypothetical suppose imagine assume proposal draft"
);
/// Words by which a heading makes its items steps, conditions or alternatives.
static BINDS_ITEMS: WordSet = word_set!(
    "all both together either one any order steps step procedure how only when if unless until requires sequence"
);
static STATES_A_FACT: WordSet =
    word_set!("is are was were has have had will must should can i we my our user");

pub(super) fn pieces(text: &str) -> Vec<String> {
    let lines: Vec<&str> = trim(text)
        .split(['\n', '\r'])
        .filter(|line| !trim(line).is_empty())
        .collect();
    let pieces = match lines[..] {
        _ if lines.iter().any(|line| is_code(line))
            || words(text).any(|word| FRAMES.contains(&*word)) =>
        {
            None
        }
        [line] if length(line) >= SHORTEST_SPLIT_PROSE => by_sentence(line),
        [_, _, ..] => by_line(&lines),
        _ => None,
    };
    pieces
        .filter(|pieces| (2..=MOST_PIECES).contains(&pieces.len()))
        .unwrap_or_else(|| vec![text.to_owned()])
}

/// Indentation counts too, since it ties a line to the one above.
fn is_code(line: &str) -> bool {
    let line = line.trim_end();
    line.starts_with([' ', '\t', '|', '$', '>', '<', '@'])
        || line.ends_with(['{', '}', ';', '\\', '(', ','])
        || ["```", "~~~", " = ", "=>", "()", " --"]
            .iter()
            .any(|mark| line.contains(mark))
}

#[derive(PartialEq)]
enum Marker {
    None,
    Bullet,
    Number,
}

fn without_marker(line: &str) -> (Marker, &str) {
    let after_digits = line.trim_start_matches(|it: char| it.is_ascii_digit());
    let numbered = [". ", ") "]
        .iter()
        .find_map(|it| after_digits.strip_prefix(it))
        .filter(|_| matches!(line.len() - after_digits.len(), 1 | 2));
    match (
        ["- ", "* ", "• "]
            .iter()
            .find_map(|it| line.strip_prefix(it)),
        numbered,
    ) {
        (Some(item), _) => (Marker::Bullet, trim(item)),
        (_, Some(item)) => (Marker::Number, trim(item)),
        _ => (Marker::None, trim(line)),
    }
}

fn by_line(lines: &[&str]) -> Option<Vec<String>> {
    let marked: Vec<(Marker, &str)> = lines.iter().map(|line| without_marker(line)).collect();
    let ((first_marker, first), rest) = marked.split_first()?;
    let has_heading = *first_marker == Marker::None
        && (rest[0].0 != Marker::None || first.ends_with([':', '：']) || first.starts_with('#'));
    let items = if has_heading { rest } else { &marked };
    let stands_alone = |(place, (marker, item)): (usize, &(Marker, &str))| {
        let is_statement = match marker {
            Marker::Bullet => true,
            // Numbers that order steps would be lost with the order.
            Marker::Number => !has_heading && states_a_fact(item),
            // A lowercase start continues the line above, and one without a verb may be a title.
            Marker::None => !item.starts_with(char::is_lowercase) && states_a_fact(item),
        };
        *marker == items[0].0
            && is_statement
            && length(item) >= SHORTEST_PIECE
            && !item.ends_with([':', '：'])
            && !item.starts_with('#')
            && (place == 0 || !leans_back(item))
    };
    // Prose that was wrapped at a margin ends only its last line with a full stop.
    let ends_sentence = |(_, item): &(Marker, &str)| item.ends_with(['.', '!', '?', '。']);
    let is_wrapped = items[0].0 == Marker::None
        && items.iter().any(ends_sentence)
        && !items[..items.len() - 1].iter().all(ends_sentence);
    let is_bound = has_heading
        && (words(first).any(|word| BINDS_ITEMS.contains(&*word))
            || words(first).next().is_some_and(|it| it == "to"));
    if is_wrapped
        || is_bound
        || !items.iter().enumerate().all(stands_alone)
        || (has_heading && length(first) > LONGEST_HEADING)
    {
        return None;
    }
    let heading = match trim(first.trim_start_matches('#')) {
        _ if !has_heading => String::new(),
        heading if heading.ends_with([':', '：', '.', '!', '?']) => format!("{heading} "),
        heading => format!("{heading}: "),
    };
    Some(
        items
            .iter()
            .map(|(_, item)| format!("{heading}{item}"))
            .collect(),
    )
}

fn by_sentence(prose: &str) -> Option<Vec<String>> {
    // An opening label or quotation governs every sentence after it.
    if prose.contains(['"', '“', '`']) || prose.contains(": ") {
        return None;
    }
    let mut spans: Vec<std::ops::Range<usize>> = Vec::new();
    for sentence in sentences(prose) {
        let span = span_in(prose, sentence);
        match spans.last_mut() {
            Some(last)
                if leans_back(sentence)
                    || !states_a_fact(sentence)
                    || !states_a_fact(&prose[last.clone()])
                    || length(sentence).min(length(&prose[last.clone()])) < SHORTEST_PIECE =>
            {
                last.end = span.end
            }
            _ => spans.push(span),
        }
    }
    Some(
        spans
            .into_iter()
            .map(|span| prose[span].to_owned())
            .collect(),
    )
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|it: char| !it.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
}

/// Whether it has a subject and a verb, unlike a title or a command. Other scripts get the benefit of the doubt.
fn states_a_fact(text: &str) -> bool {
    let words: Vec<String> = words(text).take(6).collect();
    let is_verb = |word: &String| {
        word.len() > 3 && (word.ends_with("ed") || (word.ends_with('s') && !word.ends_with("ss")))
    };
    // A plural at the very end is a noun, and so is one that follows a command's verb and "the".
    let has_verb = || {
        words
            .windows(3)
            .take(3)
            .any(|it| is_verb(&it[1]) && !lexicon::is_stop_word(&it[0]))
    };
    words.iter().any(|word| STATES_A_FACT.contains(&**word))
        || has_verb()
        || text.contains(|it| it > '\u{2E7F}')
}

fn leans_back(text: &str) -> bool {
    words(text)
        .next()
        .is_some_and(|first| OPENERS.contains(&*first))
        || words(text).any(|word| POINTERS.contains(&*word))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn list_items_become_pieces_and_keep_their_heading() {
        assert_eq!(
            pieces("- The cat is Miso\r\n\r\n* Rent is due monthly\r\n"),
            ["The cat is Miso", "Rent is due monthly"]
        );
        assert_eq!(
            pieces("## Never\n- restart the broker\n- skip the review"),
            ["Never: restart the broker", "Never: skip the review"]
        );
        assert_eq!(
            pieces("1. The cat is Miso\n2. The dog is Rex"),
            ["The cat is Miso", "The dog is Rex"]
        );
        assert_eq!(
            pieces("2.5 is the ratio\n-20 C is the limit"),
            ["2.5 is the ratio", "-20 C is the limit"]
        );
    }

    #[test]
    fn what_hangs_together_stays_whole() {
        for text in [
            "1. Stop the service\n2. Run the migration\n3. Start the service",
            "Config:\n```\nreplicas: three\n```",
            "if ready:\n    launch(rocket)",
            "- Parent item here\n  - nested child item",
            "Notes on project Apollo\nThe staging port is 8080\nThe owner is Omar",
            "Do not run on production\nDROP TABLE old_users\nTRUNCATE TABLE audit_log",
            "These claims are false.\nThe backups are encrypted.\nThe logs are kept.",
            "To rotate the key:\n- stop the worker\n- swap the secret",
            "Deploy only when:\n- tests are green\n- Lena has approved",
            "Omar joined in May\nHe leads the audit team",
            "The quarterly report goes to\nOmar and Ines before Friday.",
            "Allowed:\n- read the logs\nForbidden:\n- edit the logs",
            "SELECT name, age\nFROM people WHERE age > 30;",
        ] {
            assert_eq!(pieces(text), [text]);
        }
    }

    #[test]
    fn a_sentence_stays_with_the_one_it_refers_to() {
        let first = "The billing service stores every amount as integer cents, in one ledger table for each tenant. It rounds half to even.";
        let second = "Invoices are sent on the first working day of each month, by a worker in the Frankfurt region, to the address on file for each account holder.";
        assert_eq!(pieces(&format!("{first} {second}")), [first, second]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn no_word_is_lost(text in "((- |# |  )?([A-Z][a-z]{2,9} |it |is |語 ){1,30}[.:]?[\n ]){1,9}") {
            let kept: Vec<String> = pieces(&text).iter().flat_map(|piece| words(piece).collect::<Vec<_>>()).collect();
            prop_assert!(words(&text).all(|word| kept.contains(&word)));
        }
    }
}
