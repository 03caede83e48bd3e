//! Whether a text gives a time or a name, and whether a question asks for a name. English only.

use super::lexicon::{self, WordSet, word_set};
use super::terms::{self, Role};

static TIME_WORDS: WordSet = word_set!(
    "tonight ago last next since recently morning weekend summer winter days week weeks month months year years"
);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Particulars {
    pub time: bool,
    pub name: bool,
}

impl Particulars {
    pub fn given_in(text: &str) -> Self {
        let mut time = false;
        terms::tokenize(text, |token, role| {
            let is_year = || {
                token
                    .parse()
                    .is_ok_and(|year: u16| (1900..2100).contains(&year))
            };
            // "May" is mostly a verb.
            time |= role != Role::Variant
                && token != "may"
                && (TIME_WORDS.contains(token) || lexicon::is_date_word(token) || is_year());
        });
        Self {
            time,
            name: regex::regex!(r#"[a-z] ["'“]?[A-Z][a-z]"#).is_match(text),
        }
    }
}

pub fn asks_for_a_name(question: &str) -> bool {
    regex::regex!(r"(?i-u)^(?:(?:[a-z]{2,4} )?(?:where|who|which)|what(?: is| was|'s) the name)\b")
        .is_match(question)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_names_are_told_from_small_talk() {
        let both = |it: Particulars| (it.time, it.name);
        assert_eq!(
            both(Particulars::given_in("We flew to Graz last week")),
            (true, true)
        );
        assert_eq!(
            both(Particulars::given_in("Wow. That may be what I need")),
            (false, false)
        );
        assert!(
            asks_for_a_name("In which town was it?") && !asks_for_a_name("How long did it take?")
        );
    }
}
