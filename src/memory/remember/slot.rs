//! Slots: things that have one value at a time, so that a new value retires the old.
//!
//! Retiring hides a memory, so a slot is inferred only when both the attribute and the value leave
//! no doubt. "My editor is Vim" has one. "My friend is Ines" and "My editor is slow" have none.

use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use crate::text::lexicon::{self, WordSet, word_set};
use crate::text::normalize::normalize;
use crate::text::size::prefix;

const LONGEST_STATEMENT: usize = 500;

static NUMERIC: WordSet =
    word_set!("port version age birthday birthdate timeout salary deadline 포트 버전 나이 생일");
static ADDRESSES: WordSet = word_set!("url endpoint host hostname ip");
static NAMED: WordSet = word_set!(
    "editor ide shell terminal browser timezone locale model provider database db target region branch
    profile theme mode status 에디터 편집기 시간대 이름 테마 모드 모델 브랜치 상태"
);
/// Single for one person, but "customer name" is every customer's.
static PERSONAL: WordSet = word_set!("name username surname employer manager");
/// Words that make any attribute single.
static SINGLING: WordSet = word_set!("preferred favorite favourite default primary current");
/// Words before an attribute that make it one of a set.
static ONE_OF_MANY: WordSet = word_set!(
    "open known valid available optional possible extra additional alternate alternative fallback
    new old next last other customer client guest example sample candidate"
);
/// A lowercase word could as well describe the thing as name its value, unless it is one of these.
static LOWERCASE_NAMES: WordSet = word_set!(
    "vi vim neovim nvim emacs nano helix vscode zed sublime kakoune micro intellij pycharm xcode cursor
    sh bash zsh fish nushell powershell ksh dash alacritty kitty wezterm ghostty tmux
    firefox chrome chromium safari edge brave postgres postgresql mysql mariadb sqlite mongodb redis
    main master develop trunk dev development staging production prod test debug release
    dark light system auto manual strict openai anthropic google ollama opus sonnet haiku utc
    rust python go java javascript typescript ruby tabs spaces"
);
static COLOURS: WordSet =
    word_set!("red orange yellow green blue purple violet pink brown black white grey gray teal");
/// Capitalised words that describe.
static ORIGINS: WordSet = word_set!(
    "american british english irish scottish welsh french german dutch spanish italian polish swedish danish
    finnish norwegian swiss greek turkish russian ukrainian chinese japanese korean indian canadian mexican
    brazilian australian portuguese arabic hebrew european african asian jewish muslim catholic"
);

static ENDS_SOMETHING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u:\b(?:fixed|resolved|solved|completed|done|repaired|obsolete|deprecated|retired|no longer)\b)|해결됐|해결됨|고쳤|완료됨|완료했|폐기됨|무효",
    )
});
static NOT_A_CURRENT_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u:\b(?:yesterday|last (?:week|month|year)|previously|formerly|in 20[0-9]{2}|if|when|unless|whether|one|another|other|each|every|some|said|says|thinks?)\b)|어제|지난주|예전|과거|당시|[?\n]",
    )
});
static ENGLISH: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(.+?)(?: (?i-u:is|are) | ?[=:] )(?:now |currently )?(.+?)(?: now)?[.!]?$")
});
static KOREAN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:선호하는|(.+?)의) (.+?)[은는이가] (.+?)(?:이다|입니다|이야|다)?\.?$")
});

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// Whether the text says that something is finished or no longer holds.
pub(super) fn ends_something(text: &str) -> bool {
    ENDS_SOMETHING.is_match(text)
}

/// The slots that the tags name, or else the one that the text implies.
pub(in crate::memory) fn all_of(text: &str, tags: &[String]) -> Vec<String> {
    let explicit: Vec<String> = tags.iter().filter_map(|tag| of_tag(tag)).collect();
    if explicit.is_empty() {
        inferred(text).into_iter().collect()
    } else {
        explicit
    }
}

pub(super) fn of_tag(tag: &str) -> Option<String> {
    let name = key(tag
        .strip_prefix("memory-slot:")
        .or(tag.strip_prefix("slot:"))?);
    (!name.is_empty()).then(|| format!("explicit:{name}"))
}

/// `+` and `#` stay, since C, C++ and C# each have their own version.
fn key(text: &str) -> String {
    let lower = text
        .nfkc()
        .collect::<String>()
        .to_lowercase()
        .replace(['\'', '’'], "");
    let parts = lower.split(|it: char| !it.is_alphanumeric() && it != '+' && it != '#');
    let joined = parts
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("-");
    prefix(&joined, 120).replace("time-zone", "timezone")
}

fn inferred(text: &str) -> Option<String> {
    if text.len() > LONGEST_STATEMENT {
        return None;
    }
    let text = normalize(text);
    let (owner, attribute, value) = match KOREAN.captures(&text) {
        Some(parts) => (
            parts
                .get(1)
                .map_or("user:preference".to_owned(), |it| key(it.as_str())),
            key(&parts[2]),
            parts.get(3)?,
        ),
        None => {
            let parts = ENGLISH.captures(&text)?;
            let (owner, attribute) =
                owner_and_attribute(&parts[1].to_lowercase().replace('’', "'"))?;
            (owner, attribute, parts.get(2)?)
        }
    };
    let is_singled =
        owner == "user:preference" || attribute.split('-').any(|word| SINGLING.contains(word));
    let noun = attribute.rsplit('-').next()?;
    let is_plural =
        noun.ends_with('s') && !noun.ends_with("ss") && !noun.ends_with("us") && noun != "os";
    let value = value.as_str();
    let has_digit = value.contains(|it: char| it.is_ascii_digit());
    let fits = match noun {
        _ if NUMERIC.contains(noun) => has_digit,
        _ if ADDRESSES.contains(noun) => {
            !value.contains(' ')
                && (has_digit || value.contains(['.', ':', '/', '-']) || value == "localhost")
        }
        "status" => true,
        _ if PERSONAL.contains(noun) => {
            (owner == "user" || text.contains("'s ") || text.contains("’s "))
                && is_a_name(value, noun)
        }
        _ => (NAMED.contains(noun) || (is_singled && !is_plural)) && is_a_name(value, noun),
    };
    let words: Vec<&str> = value.split(' ').collect();
    let is_plain = words.len() <= 3
        && !value.contains([',', ';'])
        && !value.contains(". ")
        && !words.iter().any(|word| lexicon::is_stop_word(word));
    (fits && is_plain && !ends_something(&text) && !NOT_A_CURRENT_VALUE.is_match(&text))
        .then(|| format!("{owner}:{attribute}"))
}

fn is_a_name(value: &str, noun: &str) -> bool {
    let names = |word: &str| {
        let is_lowercase_word = word.bytes().all(|it| it.is_ascii_lowercase() || it == b'-');
        let is_colour = matches!(noun, "colour" | "color" | "theme") && COLOURS.contains(word);
        match is_lowercase_word {
            true => LOWERCASE_NAMES.contains(word) || is_colour,
            false => {
                matches!(noun, "language" | "locale" | "cuisine")
                    || !ORIGINS.contains(&*word.to_lowercase())
            }
        }
    };
    value.split(' ').all(names)
}

/// Reads the lowercase words before "is".
fn owner_and_attribute(phrase: &str) -> Option<(String, String)> {
    let after = |text: &'_ str, starts: &[&str]| {
        starts
            .iter()
            .find_map(|start| text.strip_prefix(start).map(str::to_owned))
    };
    let phrase = after(phrase, &["the ", "our "]).unwrap_or_else(|| phrase.to_owned());
    if phrase.len() > 160
        || phrase.split(' ').count() > 8
        || phrase.contains([',', ';'])
        || phrase.contains(". ")
    {
        return None;
    }
    let mine = after(&phrase, &["my ", "user's ", "user "]);
    let own = mine.as_deref().unwrap_or(&phrase);
    let (owner, attribute) = if let Some(attribute) = own.strip_prefix("preferred ") {
        return Some(("user:preference".to_owned(), key(attribute)))
            .filter(|_| !attribute.contains(" for "));
    } else if let Some((owner, attribute)) = own.split_once("'s ") {
        // "My friend's name" could be any friend's.
        (Some(owner).filter(|_| mine.is_none())?, attribute)
    } else if mine.is_some() {
        ("user", own.strip_prefix("current ").unwrap_or(own))
    } else if let Some((attribute, owner)) = own.split_once(" for ").or(own.split_once(" of ")) {
        (owner.strip_prefix("the ").unwrap_or(owner), attribute)
    } else if let Some(owner) = own.strip_suffix(" time zone") {
        (owner, "timezone")
    } else if own
        .split(' ')
        .next()
        .is_some_and(|first| SINGLING.contains(first))
    {
        own.split_once(' ').map(|(first, _)| (first, own))?
    } else {
        // Without an owner, "the port" may be another thing's port each time.
        own.rsplit_once(' ')?
    };
    let is_vague = owner.split(' ').next().is_some_and(|first| {
        lexicon::is_stop_word(first)
            || ONE_OF_MANY.contains(first)
            || (first.len() > 5 && first.ends_with("ed") && first != "preferred")
    });
    Some((key(owner), key(attribute)))
        .filter(|(owner, attribute)| !is_vague && !owner.is_empty() && !attribute.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_single_valued_attribute_with_a_plain_value_has_a_slot() {
        for (text, slot) in [
            ("My editor is Vim", "user:editor"),
            ("User's editor is now Visual Studio Code.", "user:editor"),
            ("my time zone is Europe/Berlin", "user:timezone"),
            ("My favourite colour is red", "user:favourite-colour"),
            (
                "The preferred language is Korean",
                "user:preference:language",
            ),
            ("Ines’s manager is Omar", "ines:manager"),
            ("The staging port is 8080", "staging:port"),
            ("The port for staging = 8080", "staging:port"),
            ("staging port: 8080", "staging:port"),
            ("The C++ version is 20", "c++:version"),
            ("The build status is failing", "build:status"),
            ("The API url is https://api.example.com/v2", "api:url"),
            ("선호하는 언어는 한국어", "user:preference:언어"),
            ("서버의 포트는 8080이다", "서버:포트"),
        ] {
            assert_eq!(inferred(text).as_deref(), Some(slot), "{text}");
        }
    }

    #[test]
    fn anything_doubtful_has_none() {
        for text in [
            "My friend is Ines",
            "Ines's car is red",
            "My editor is slow",
            "My editor is crashing",
            "My manager is vegan",
            "My name is Irish",
            "The main database is read-only",
            "The release branch is green",
            "Allowed host: cdn.example.com",
            "Open port: 22",
            "Customer name: Lena Berg",
            "The API limit is 5 MB",
            "My editor is not Vim",
            "My editor is also Emacs",
            "My friend's name is Ines",
            "My favourite films are Alien",
            "The staging port is blocked",
            "The staging port is 8443 for HTTPS",
            "The staging port is 8080. Ask Omar first.",
            "The staging database is down",
            "The party host is Ines",
            "Its version is 2",
            "The port is 22",
            "Yesterday my editor is Vim",
            "If the staging port is 8080",
            "Is my editor is Vim?",
        ] {
            assert_eq!(inferred(text), None, "{text}");
        }
    }

    #[test]
    fn a_tag_outranks_the_text() {
        let tags = ["memory-slot:home_city".to_owned(), "slot:".to_owned()];
        assert_eq!(all_of("My editor is Vim", &tags), ["explicit:home-city"]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn two_owners_never_share_a_slot(one in "[A-Z][xyz]{2,6}", other in "[A-Z][xyz]{2,6}", port in 1u16..) {
            let slot = |owner: &str| inferred(&format!("The {owner} port is {port}"));
            prop_assert!(slot(&one).is_some());
            prop_assert_eq!(slot(&one) == slot(&other), one == other);
        }

        #[test]
        fn no_text_gives_a_slot_with_a_space(text in "(my |the |'s | is | for |의 |는 |port|\\PC){0,12}") {
            prop_assert!(inferred(&text).is_none_or(|slot| !slot.contains(' ')));
        }
    }
}
