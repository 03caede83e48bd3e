//! Guesses a text's kind and importance from its words.

use std::sync::LazyLock;

use regex::Regex;

use crate::memory::atom::Kind;

/// The first that matches wins.
const CUES: [(&str, &str, Kind, f64); 6] = [
    (
        r"prefer\w*|likes?|dislikes?|favou?rites?",
        "선호|좋아|싫어",
        Kind::Preference,
        0.7,
    ),
    (
        r"todo|tasks?|needs? to|must|should|remind\w*",
        "할 일|해야|필요",
        Kind::Task,
        0.65,
    ),
    (
        r"steps?|procedures?|how to|workflows?",
        "절차|방법|단계",
        Kind::Procedure,
        0.6,
    ),
    (r"decided|decisions?|agreed", "결정|합의", Kind::Fact, 0.75),
    (
        r"observed|noticed|seems",
        "관찰|발견",
        Kind::Observation,
        0.5,
    ),
    (
        r"meetings?|events?|appointments?|on 20[0-9]{2}-[0-9]+",
        "회의|일정|약속",
        Kind::Event,
        0.6,
    ),
];

static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let pattern = |(english, korean, ..): &(&str, &str, Kind, f64)| {
        Regex::new(&format!(r"(?i-u:\b(?:{english})\b)|{korean}"))
    };
    CUES.iter()
        .map(|cue| pattern(cue).expect("the cues are valid patterns"))
        .collect()
});

pub(super) fn classify(text: &str) -> (Kind, f64) {
    let matched = PATTERNS.iter().position(|pattern| pattern.is_match(text));
    matched.map_or((Kind::Fact, 0.5), |at| (CUES[at].2, CUES[at].3))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_cue_decides() {
        assert_eq!(
            classify("I prefer meetings before noon"),
            (Kind::Preference, 0.7)
        );
        assert_eq!(classify("We agreed on 2027-01-05"), (Kind::Fact, 0.75));
        assert_eq!(classify("Launch on 2027-01-05"), (Kind::Event, 0.6));
        assert_eq!(classify("내일 보고서를 제출해야 한다"), (Kind::Task, 0.65));
        assert_eq!(classify("Mustard is unlikely to sell"), (Kind::Fact, 0.5));
    }
}
