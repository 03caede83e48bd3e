//! Among statements that cannot both be current, the newer goes first.
//!
//! Nothing is hidden here, so a wrong guess costs one place in the order and no more.

use std::borrow::Cow;
use std::sync::LazyLock;

use foldhash::HashSet;

use super::second_stage::Candidate;
use super::{Ranking, Scored, Signal};
use crate::text::lexicon::{self, WordSet, word_set};
use crate::text::terms::{self, Role};

/// How many of the best hits are checked for a newer rival, and among how many.
const CHECKED: usize = 5;
const SEARCHED: usize = 40;
/// No hit falls more than this many places.
const MOST_RIVALS: usize = 2;
/// Longer texts say several things, so no one statement outdates them.
const LONGEST_STATEMENT: usize = 240;

static SPEAKER: WordSet = word_set!("i my we our user");
static CHANGES: WordSet = word_set!(
    "now longer anymore instead again nowadays currently changed switched moved relocated migrated
    replaced renamed upgraded downgraded updated rescheduled postponed pushed delayed shifted
    extended cancelled canceled stopped quit left joined started hired promoted became bought sold
    traded increased raised lowered reduced dropped took adopted ditched new"
);
static ABOUT_THE_PAST: WordSet = word_set!("previous previously former formerly originally");
/// These look back only in a question that is in the past tense.
static EARLIER: WordSet = word_set!("before first earlier old used");
static PAST_TENSE: WordSet = word_set!("did was were had");

/// Words for a state that has one value at a time, then the words that announce its change.
const STATES: [(&str, &str); 4] = [
    (
        "live reside based home located address stay hometown",
        "moved relocated",
    ),
    (
        "work employed employer job report role title",
        "joined left quit hired started promoted became",
    ),
    (
        "use run prefer hosted written",
        "switched migrated replaced moved upgraded adopted ditched changed",
    ),
    ("drive own ride", "bought sold traded"),
];

type StateWords = (HashSet<Cow<'static, str>>, HashSet<&'static str>);

/// `STATES`, with the words for a state as stems.
static STATE_WORDS: LazyLock<[StateWords; 4]> = LazyLock::new(|| {
    STATES.map(|(states, changes)| {
        (
            states.split(' ').map(terms::stem).collect(),
            changes.split(' ').collect(),
        )
    })
});

/// The states, as bits, that two plain statements contest: people use and own many things.
const ONE_AT_A_TIME: u8 = 0b11;
/// In a statement of at most this many words, a state's word is what it is about.
const SHORT: usize = 6;

#[derive(Default)]
struct Statement {
    subject: String,
    /// Stems, apart from the subject, figures, and the words that negate or announce a change.
    words: Vec<String>,
    /// Numbers, days, months, and identifiers with digits.
    figures: Vec<String>,
    /// Its last word, or the last before it says what for.
    value: Option<String>,
    negations: usize,
    changes: bool,
    /// One bit for each of `STATES` that it describes, and for each that it changes.
    describes: u8,
    alters: u8,
}

impl Statement {
    fn read(text: &str) -> Option<Self> {
        if text.len() > LONGEST_STATEMENT || text.trim().contains('\n') || text.contains('?') {
            return None;
        }
        let mut it = Self::default();
        // Such a label says what kind of note this is, and not what it is about.
        let (label, rest) = text.split_once(": ").unwrap_or_default();
        let text = &match label.to_ascii_lowercase().as_str() {
            "decision" | "note" | "fact" => rest.to_owned(),
            "update" | "correction" => format!("{rest} now"),
            "preference" => format!("I prefer {rest}"),
            _ => text.to_owned(),
        };
        terms::tokenize(text, |token, role| {
            if role == Role::Variant {
                return;
            }
            let stem = terms::stem(token);
            for (bit, (states, changes)) in STATE_WORDS.iter().enumerate() {
                it.describes |= u8::from(states.contains(&*stem)) << bit;
                it.alters |= u8::from(changes.contains(token)) << bit;
            }
            if token == "for" && it.value.is_none() {
                it.value = it.words.last().cloned();
            }
            if lexicon::is_negation(token) {
                it.negations += 1;
            } else if CHANGES.contains(token) {
                it.changes = true;
            } else if token.contains(|it: char| it.is_ascii_digit()) || lexicon::is_date_word(token)
            {
                it.figures.push(stem.into_owned());
            } else if it.subject.is_empty() && SPEAKER.contains(token) {
                it.subject.push('i');
            } else if it.subject.is_empty() && role == Role::Word {
                it.subject = stem.into_owned();
            } else if role == Role::Word && !it.words.iter().any(|word| *word == stem) {
                it.words.push(stem.into_owned());
            }
        });
        it.describes |= u8::from(
            [" is in ", " is at ", " is on ", " are in "]
                .iter()
                .any(|place| text.contains(place)),
        );
        it.value = it.value.take().or_else(|| it.words.last().cloned());
        Some(it)
    }

    fn terms(&self) -> impl Iterator<Item = &String> {
        self.words
            .iter()
            .chain(&self.figures)
            .chain([&self.subject])
    }

    fn has(&self, term: &String) -> bool {
        self.terms().any(|own| own == term)
    }
}

/// What the vectors say of two statements.
struct Likeness {
    /// Assumed where there are no vectors.
    same_topic: bool,
    /// The newer answers the query about as well as the older.
    as_apt: bool,
}

fn outdates(new: &Statement, old: &Statement, asked: &[String], likeness: &Likeness) -> bool {
    let is_announced = new.changes || old.changes;
    if new.subject != old.subject
        && !(is_announced && (new.has(&old.subject) || old.has(&new.subject)))
    {
        return false;
    }
    let singles_out = |term: &&String| asked.contains(term) && !new.has(term);
    // A query that names the older one's value wants that one.
    if old
        .figures
        .iter()
        .chain(&old.value)
        .chain([&old.subject])
        .any(|term| singles_out(&term))
    {
        return false;
    }
    let shared = old.words.iter().filter(|word| new.has(word)).count();
    let (fewer, more) = (
        old.words.len().min(new.words.len()),
        old.words.len().max(new.words.len()),
    );
    let same_claim = 3 * shared >= 2 * more;
    let overlaps = shared > 0 && 2 * shared >= fewer;
    if is_announced {
        let same_state =
            (new.alters & (old.describes | old.alters)) | (old.alters & new.describes) != 0;
        let changes_figure = !old.figures.is_empty() && !new.figures.is_empty() && fewer == 0;
        // An announcement in the older says nothing of a newer statement about something else.
        let concerns_it =
            changes_figure || (new.changes && overlaps) || (same_state && more <= SHORT);
        return same_claim || (likeness.same_topic && concerns_it);
    }
    if same_claim && new.negations != old.negations {
        return true;
    }
    let same_single_state = new.describes & old.describes & ONE_AT_A_TIME != 0;
    let restates = overlaps && more <= SHORT && (same_single_state || likeness.as_apt);
    !old.words.iter().any(|word| singles_out(&word))
        && (restates || (same_claim && new.figures != old.figures))
}

fn looks_back(ranking: &Ranking) -> bool {
    let mut said = [false; 3];
    terms::tokenize(ranking.query, |token, _| {
        said.iter_mut()
            .zip([&ABOUT_THE_PAST, &EARLIER, &PAST_TENSE])
            .for_each(|(said, words)| *said |= words.contains(token));
    });
    let period = ranking.filter.period_in(ranking.query);
    said[0] || (said[1] && said[2]) || period.is_some_and(|it| it.last < ranking.now.0.date_naive())
}

/// `candidates` are sorted by score. Scores are raised, and the caller sorts again.
pub(super) fn put_newer_first(candidates: &mut [Candidate], scored: &[Scored], ranking: &Ranking) {
    if looks_back(ranking) {
        return;
    }
    let asked = terms::content_stems(ranking.query);
    let searched = candidates.len().min(SEARCHED);
    let statements: Vec<_> = candidates[..searched]
        .iter()
        .map(|it| Statement::read(&it.hit.entry.content))
        .collect();
    let mut newest_first: Vec<usize> = (0..searched).collect();
    newest_first.sort_by_key(|&at| std::cmp::Reverse(candidates[at].hit.entry.stated()));
    let mut lifts = Vec::new();
    for (old, older) in candidates
        .iter()
        .enumerate()
        .filter(|(_, it)| it.is_relevant)
        .take(CHECKED)
    {
        let Some(Some(said)) = statements.get(old) else {
            continue;
        };
        let (shard, vectors) = (older.place.0, &scored[older.place.0].shard.vectors);
        let is_rival = |&new: &usize| {
            let (newer, Some(statement)) = (&candidates[new], &statements[new]) else {
                return false;
            };
            let likeness = || {
                let between = vectors.cosine_between(newer.place.1, older.place.1);
                Likeness {
                    same_topic: between
                        .is_none_or(|cosine| cosine > ranking.weights.relevance_floor + 0.02),
                    as_apt: between.is_some() && newer.hit.semantic >= older.hit.semantic - 0.04,
                }
            };
            newer.place.0 == shard && outdates(statement, said, &asked, &likeness())
        };
        let rivals = newest_first
            .iter()
            .copied()
            .take_while(|new| *new != old)
            .filter(is_rival);
        lifts.extend(
            rivals
                .zip((1..=MOST_RIVALS).rev())
                .map(|(new, lead)| (new, older.hit.score + 0.002 * lead as f32)),
        );
    }
    for (new, ahead) in lifts {
        let rival = &mut candidates[new];
        rival
            .hit
            .breakdown
            .add(Signal::Newer, (ahead - rival.hit.score).max(0.0));
        (rival.hit.score, rival.is_relevant) = (rival.hit.score.max(ahead), true);
    }
}
