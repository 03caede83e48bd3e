//! Small English word lists. Text in other languages passes through them unchanged.

use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};

/// A set of words, written with spaces between them and built on first use.
macro_rules! word_set {
    ($words:expr) => {
        std::sync::LazyLock::new(|| $words.split_whitespace().collect())
    };
}
pub(crate) use word_set;

pub type WordSet = LazyLock<HashSet<&'static str>>;

static STOP_WORDS: WordSet = word_set!(
    "a about above after again against all also am an and any are as at be because been before
    being below between both but by can cannot could did do does doing down during each few for
    from further had has have having he her here hers herself him himself his how i if in into is
    it its itself just me more most my myself no nor not of off on once only or other our ours
    ourselves out over own same she should so some such than that the their theirs them themselves
    then there these they this those through to too under until up us very was we were what when
    where which while who whom whose why will with would you your yours yourself yourselves
    的 了 是 在 我 你 他 她 它 们 有 和 吗 呢 么 什 这 那 不 也 就 都"
);

pub const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

static OTHER_DATE_WORDS: WordSet = word_set!(
    "jan feb mar apr jun jul aug sep sept oct nov dec monday tuesday wednesday thursday friday
    saturday sunday today yesterday tomorrow pm utc"
);

/// Forms that a suffix stripper cannot bring together. Ambiguous ones (left, saw) are left out.
static IRREGULAR: LazyLock<HashMap<&'static str, &'static str>> = LazyLock::new(|| {
    let families = "eat ate eaten, become became, begin began begun, break broke broken,
        bring brought, build built, buy bought, catch caught, child children, choose chose chosen,
        come came, draw drew drawn, drink drank, drive drove driven, feel felt, find found,
        fly flew flown, forget forgot forgotten, get got gotten, give gave given, go went gone goes,
        grow grew grown, hear heard, hold held, keep kept, know knew known, lead led, lose lost,
        make made, man men, meet met, pay paid, person people, ride rode ridden, run ran, say said,
        see seen, sell sold, send sent, sing sang sung, sleep slept, speak spoke spoken,
        spend spent, swim swam, take took taken, teach taught, tell told, think thought,
        wear wore worn, win won, woman women, write wrote written";
    let forms = families.split(',').flat_map(|family| {
        let mut words = family.split_whitespace();
        let base = words.next().unwrap_or_default();
        words.map(move |form| (form, base))
    });
    forms.collect()
});

pub fn is_stop_word(lowercase: &str) -> bool {
    STOP_WORDS.contains(lowercase)
}

pub fn is_date_word(lowercase: &str) -> bool {
    MONTHS.contains(&lowercase) || OTHER_DATE_WORDS.contains(lowercase)
}

pub fn regular_form(lowercase: &str) -> &str {
    IRREGULAR.get(lowercase).copied().unwrap_or(lowercase)
}

pub fn is_negation(lowercase: &str) -> bool {
    static NEGATIONS: WordSet =
        word_set!("not no never cannot neither nor without hate hates dislike dislikes");
    NEGATIONS.contains(lowercase)
}
