//! The one tokeniser, for stored text and queries alike.
//!
//! Text is folded (case, width, accents) and cut into words. Identifiers, paths and addresses give
//! their words and also each joined pair, so `tls.rs` matches better than `tls` beside some `rs`,
//! and `user_id`, `userId` and `userid` meet. Scripts without spaces give character pairs.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::LazyLock;

use frostem::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::{decompose_canonical, is_combining_mark};

use super::lexicon;

/// Longer words are hashes or encoded data, and their start identifies them well enough.
const LONGEST_WORD_BYTES: usize = 80;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A word that carries meaning.
    Word,
    /// A word such as "the": indexed, but searched only when a query has nothing else.
    Stop,
    /// Another view of words already given: a joined pair, a part, a single character.
    Variant,
}

/// Calls `emit` with each folded token of `text`, in order.
pub fn tokenize(text: &str, emit: impl FnMut(&str, Role)) {
    tokenize_while(text, || true, emit);
}

/// The same, for as long as `wants_more` holds before each word.
fn tokenize_while(text: &str, wants_more: impl Fn() -> bool, mut emit: impl FnMut(&str, Role)) {
    let text: Cow<str> = if text.is_ascii() {
        text.into()
    } else {
        text.nfkc().collect()
    };
    let mut words = Words {
        emit: &mut emit,
        previous: String::new(),
        current: String::new(),
    };
    let (mut rest, mut opens_sentence) = (&*text, true);
    while wants_more()
        && let Some(start) = rest.find(|it| Script::of(it) != Script::None)
    {
        let (gap, tail) = rest.split_at(start);
        opens_sentence |= gap != " " && gap.contains(['.', '!', '?', ':', '\n']);
        let script = tail.chars().next().map_or(Script::None, Script::of);
        let continues =
            |it: char| Script::of(it) == script || (!it.is_ascii() && is_combining_mark(it));
        let (run, after) = tail.split_at(tail.find(|it| !continues(it)).unwrap_or(tail.len()));
        rest = after;
        match script {
            Script::Spaced => rest = words.spaced(gap, run, after, opens_sentence),
            Script::Unspaced => words.unspaced(run),
            Script::Symbol | Script::None => words.symbols(run),
        }
        opens_sentence = false;
    }
}

/// The form in which a token is indexed.
pub fn stem(token: &str) -> Cow<'_, str> {
    static ENGLISH: LazyLock<Stemmer> = LazyLock::new(|| Stemmer::new(Algorithm::English));
    if token.bytes().all(|byte| byte.is_ascii_lowercase()) {
        ENGLISH.stem(lexicon::regular_form(token))
    } else {
        token.into()
    }
}

/// The stems of the words that carry meaning, in order.
pub fn content_stems(text: &str) -> Vec<String> {
    let mut stems = Vec::new();
    tokenize(text, |token, role| {
        if role == Role::Word {
            stems.push(stem(token).into_owned());
        }
    });
    stems
}

/// Who or what a text is about.
pub struct Subject {
    pub token: String,
    /// It stands in a short label before a colon, as a speaker or a project often does.
    pub labelled: bool,
}

/// The first word of `text` that is neither a stop word, a number nor part of a date.
pub fn subject(text: &str) -> Option<Subject> {
    let opening = &text[..text.floor_char_boundary(LONGEST_WORD_BYTES)];
    let label = opening.split_once(": ").map(|(label, _)| names(label, 3));
    let label = label.filter(|names| matches!(names.len(), 1 | 2));
    Some(Subject {
        labelled: label.is_some(),
        token: label
            .unwrap_or_else(|| names(opening, 1))
            .into_iter()
            .next()?,
    })
}

/// The first words that could be a subject. It reads no further once it has `enough`.
fn names(text: &str, enough: usize) -> Vec<String> {
    let names = RefCell::new(Vec::new());
    let note = |token: &str, role| {
        if role == Role::Word
            && token.starts_with(char::is_alphabetic)
            && !lexicon::is_date_word(token)
        {
            names.borrow_mut().push(token.to_owned());
        }
    };
    tokenize_while(text, || names.borrow().len() < enough, note);
    names.take()
}

/// Numbers and identifiers are left out: one that is off by a digit is another thing.
pub fn can_be_misspelled(token: &str) -> bool {
    token.chars().count() >= 4 && token.chars().all(char::is_alphabetic)
}

/// Whether `typed` may be a slip for `word`, or the start of it. Short words get little leeway,
/// since one edit so often makes another word of them.
pub fn is_near(typed: &str, word: &str) -> bool {
    let length = typed.chars().count();
    let same_start = typed.chars().next() == word.chars().next();
    let sorted = |text: &str| text.chars().collect::<std::collections::BTreeSet<_>>();
    let edits = match length {
        0..4 => return false,
        _ if word.starts_with(typed) => return word.chars().count() >= length + 2 || length > 4,
        4 if same_start && sorted(typed) == sorted(word) => 1,
        5..8 if same_start => 1,
        8.. => 1 + usize::from(same_start),
        _ => return false,
    };
    length.abs_diff(word.chars().count()) <= edits && strsim::osa_distance(typed, word) <= edits
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueryTerm {
    pub token: String,
    pub stem: String,
    pub role: Role,
}

/// The distinct terms to search for. Stop words count only if there is nothing else.
pub fn query_terms(query: &str) -> Vec<QueryTerm> {
    let mut terms = Vec::new();
    tokenize(query, |token, role| {
        terms.push(QueryTerm {
            token: token.to_owned(),
            stem: stem(token).into_owned(),
            role,
        });
    });
    if terms.iter().any(|term| term.role != Role::Stop) {
        terms.retain(|term| term.role != Role::Stop);
    }
    let mut seen = foldhash::HashSet::default();
    terms.retain(|term| seen.insert(term.stem.clone()));
    terms
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Script {
    Spaced,
    /// Korean belongs here, since its particles join the word before them.
    Unspaced,
    Symbol,
    None,
}

impl Script {
    fn of(character: char) -> Self {
        match u32::from(character) {
            0..0x80 if character.is_ascii_alphanumeric() => Self::Spaced,
            0..0x80 => Self::None,
            0x2600..=0x27BF | 0x1F300..=0x1F3FA | 0x1F400..=0x1FAFF => Self::Symbol,
            _ if !character.is_alphanumeric() => Self::None,
            0x0E00..=0x0FFF | 0x1000..=0x109F | 0x1780..=0x17FF => Self::Unspaced,
            0x3005..=0x9FFF | 0xAC00..=0xD7AF | 0xF900..=0xFAFF | 0x20000..=0x323AF => {
                Self::Unspaced
            }
            _ => Self::Spaced,
        }
    }
}

struct Words<'a, F> {
    emit: &'a mut F,
    /// The last word, folded, while the next could still join it.
    previous: String,
    current: String,
}

impl<F: FnMut(&str, Role)> Words<'_, F> {
    /// Emits one word and its variants. Returns the text after it and any ending that it owns.
    fn spaced<'t>(&mut self, gap: &str, run: &str, after: &'t str, opens: bool) -> &'t str {
        self.current.clear();
        fold_into(&mut self.current, run);
        let mut rest = after;
        if let Some((ending, remainder)) = contraction(after) {
            rest = remainder;
            if ending.eq_ignore_ascii_case("t") {
                self.current.replace_range(.., "not");
            }
        } else if let Some(sign) = language_sign(run, after) {
            self.current.push_str(sign);
            rest = &after[sign.len()..];
        }
        let word = self.current.as_str();
        // "Will" in mid-sentence is a name, "IT" a department and "A" a grade.
        let is_name = run.starts_with(char::is_uppercase)
            && run != "I"
            && word != "not"
            && (!opens || (run.len() > 1 && !run.contains(char::is_lowercase)));
        let is_stop = !is_name && lexicon::is_stop_word(word);
        (self.emit)(word, if is_stop { Role::Stop } else { Role::Word });

        if !self.previous.is_empty()
            && matches!(gap, "." | "_" | "-" | "/" | "\\" | ":" | "::" | "@" | ",")
        {
            let digit = |it: char| it.is_ascii_digit();
            // 3.14 is not 314, but 1,000 is 1000.
            if self.previous.ends_with(digit) && word.starts_with(digit) && gap != "," {
                self.previous.push('.');
            }
            self.previous.push_str(word);
            (self.emit)(&self.previous, Role::Variant);
        }
        self.parts(run);
        std::mem::swap(&mut self.previous, &mut self.current);
        rest
    }

    /// The parts of `getUserId` or `postgres16`.
    fn parts(&mut self, run: &str) {
        let bytes = run.as_bytes();
        let is_plain = !bytes[0].is_ascii_digit() && bytes[1..].iter().all(u8::is_ascii_lowercase);
        if is_plain || !run.is_ascii() || run.len() > LONGEST_WORD_BYTES {
            return;
        }
        let digit_edge = |at: &usize| bytes[at - 1].is_ascii_digit() != bytes[*at].is_ascii_digit();
        let case_edge = |at: &usize| {
            let opens_word = bytes[at - 1].is_ascii_uppercase()
                && bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase)
                && at + 2 < bytes.len();
            bytes[*at].is_ascii_uppercase() && (bytes[at - 1].is_ascii_lowercase() || opens_word)
        };
        // Hashes switch between letters and digits all the time, and their parts mean nothing.
        if (1..bytes.len()).filter(digit_edge).count() > 2 {
            return;
        }
        let cuts: Vec<usize> = (1..bytes.len())
            .filter(|at| digit_edge(at) || case_edge(at))
            .collect();
        if cuts.is_empty() {
            return;
        }
        let bounds = [&[0], cuts.as_slice(), &[bytes.len()]].concat();
        let lower = run.to_ascii_lowercase();
        let pairs = bounds.windows(3).filter(|_| cuts.len() > 1);
        for window in bounds.windows(2).chain(pairs) {
            let part = &lower[window[0]..window[window.len() - 1]];
            if (part.len() > 1 || part.as_bytes()[0].is_ascii_digit())
                && !lexicon::is_stop_word(part)
            {
                (self.emit)(part, Role::Variant);
            }
        }
    }

    fn unspaced(&mut self, run: &str) {
        self.previous.clear();
        let mut bounds: Vec<usize> = (run.char_indices())
            .filter(|&(at, character)| at == 0 || !is_combining_mark(character))
            .map(|(at, _)| at)
            .collect();
        bounds.push(run.len());
        let is_stop = |at: usize| lexicon::is_stop_word(&run[bounds[at]..bounds[at + 1]]);
        for at in 0..bounds.len() - 1 {
            let single = &run[bounds[at]..bounds[at + 1]];
            let is_hangul = single.starts_with(|it| ('가'..='힣').contains(&it));
            let is_han = !is_hangul && single.starts_with(|it| it >= '\u{3400}');
            if is_stop(at) {
                (self.emit)(single, Role::Stop);
            } else if bounds.len() == 2 {
                (self.emit)(single, Role::Word);
            } else if is_han || (is_hangul && at == 0 && bounds.len() == 3) {
                (self.emit)(single, Role::Variant);
            }
            if let Some(&end) = bounds.get(at + 2) {
                let role = if is_stop(at) && is_stop(at + 1) {
                    Role::Stop
                } else {
                    Role::Word
                };
                (self.emit)(&run[bounds[at]..end], role);
            }
        }
    }

    fn symbols(&mut self, run: &str) {
        self.previous.clear();
        for symbol in run.matches(|it| !is_combining_mark(it)) {
            (self.emit)(symbol, Role::Variant);
        }
    }
}

/// Splits `'s` or `'ll` off the front of `after`.
fn contraction(after: &str) -> Option<(&str, &str)> {
    let tail = after.strip_prefix(['\'', '’'])?;
    let split = tail.split_at(
        tail.find(|it: char| !it.is_alphanumeric())
            .unwrap_or(tail.len()),
    );
    let known = ["s", "t", "d", "m", "ll", "re", "ve"];
    known
        .iter()
        .any(|it| split.0.eq_ignore_ascii_case(it))
        .then_some(split)
}

/// The sign that ends `C++`, `F#` or `A+`.
fn language_sign(run: &str, after: &str) -> Option<&'static str> {
    if run.len() > 2 || !run.starts_with(char::is_alphabetic) {
        return None;
    }
    ["++", "#", "+"]
        .into_iter()
        .find(|sign| after.starts_with(sign))
}

fn fold_into(folded: &mut String, word: &str) {
    let word = &word[..word.floor_char_boundary(LONGEST_WORD_BYTES)];
    if word.is_ascii() {
        folded.push_str(word);
        folded.make_ascii_lowercase();
        return;
    }
    for character in word.chars().flat_map(char::to_lowercase) {
        decompose_canonical(character, |part| match part {
            // Accents, and the optional vowel points of Hebrew and Arabic.
            '\u{300}'..='\u{36F}' | '\u{591}'..='\u{5C7}' | '\u{64B}'..='\u{65F}' => {}
            'ß' => folded.push_str("ss"),
            'æ' => folded.push_str("ae"),
            'œ' => folded.push_str("oe"),
            'ø' => folded.push('o'),
            'ł' => folded.push('l'),
            'đ' => folded.push('d'),
            'ı' => folded.push('i'),
            'ς' => folded.push('σ'),
            other => folded.push(other),
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn stems(text: &str) -> Vec<String> {
        let mut stems = Vec::new();
        tokenize(text, |token, _| stems.push(stem(token).into_owned()));
        stems
    }

    fn finds(query: &str, text: &str) -> bool {
        let indexed = stems(text);
        query_terms(query)
            .iter()
            .any(|term| indexed.contains(&term.stem))
    }

    #[test]
    fn a_query_meets_the_other_forms_of_its_words() {
        for (query, text) in [
            ("editors", "an editor"),
            ("buy", "she bought one"),
            ("koln", "Köln"),
            ("STRASSE", "Straße"),
            ("Łódź", "lodz"),
            ("ｗｉｆｉ", "Wi-Fi"),
            ("userId", "user_id"),
            ("parser", "HTTPParser"),
            ("4012", "E4012"),
            ("1000", "1,000"),
            ("Ines", "Ines’s"),
            ("猫", "我的猫很可爱"),
            ("大阪", "会議は大阪で行う"),
            ("서울", "서울에서 만나요"),
            ("ประชุม", "มีการประชุมวันจันทร์"),
            ("redis", "我们用Redis做缓存"),
            ("🚲", "by 🚲"),
            ("Where does Will live", "Will rents"),
            ("the who", "The Who"),
        ] {
            assert!(finds(query, text), "{query} should find {text}");
        }
    }

    #[test]
    fn different_things_stay_apart() {
        for (query, text) in [
            ("C#", "C++"),
            ("C", "C++"),
            ("314", "3.14"),
            ("the cat", "the dog"),
            ("don't go", "Don stays"),
        ] {
            assert!(!finds(query, text), "{query} should not find {text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn any_text_is_found_by_itself(text in "\\PC{0,40}|[aB1.'+#_ é語あ\u{301}]{0,20}") {
            let indexed = stems(&text);
            prop_assert!(query_terms(&text).iter().all(|term| indexed.contains(&term.stem)));
        }

        #[test]
        fn composed_and_decomposed_text_agree(text in "[a-cÀ-ÿ한が ]{0,20}") {
            prop_assert_eq!(stems(&text.nfd().collect::<String>()), stems(&text));
        }
    }
}
