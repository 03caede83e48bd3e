//! The forms in which two texts are compared. Stored text is never replaced by them.

use unicode_normalization::UnicodeNormalization;

use super::lexicon;

/// JavaScript's white space, which stored hashes depend on: U+FEFF is in and U+0085 is out.
fn is_space(character: char) -> bool {
    character == '\u{FEFF}' || (character.is_whitespace() && character != '\u{85}')
}

pub fn trim(text: &str) -> &str {
    text.trim_matches(is_space)
}

fn with_plain_newlines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The text that `content_hash` is taken from.
pub fn normalize(text: &str) -> String {
    let composed: String = text.nfc().collect();
    let lines = with_plain_newlines(&composed);
    let lines = lines.split('\n').map(|line| {
        let words = line.split([' ', '\t']).filter(|word| !word.is_empty());
        words.collect::<Vec<_>>().join(" ")
    });
    trim(&lines.collect::<Vec<_>>().join("\n")).to_owned()
}

/// The indentation of each line beyond what all share. Normalising drops it; code depends on it.
pub fn layout(text: &str) -> String {
    let text = with_plain_newlines(text);
    let lines = text.lines().filter(|line| !trim(line).is_empty());
    let indents: Vec<&str> = lines
        .map(|line| &line[..line.len() - line.trim_start_matches([' ', '\t']).len()])
        .collect();
    let shared = indents.iter().map(|indent| indent.len()).min().unwrap_or(0);
    // Space before the first line is how text gets pasted, not how code is nested.
    let beyond: Vec<&str> = indents.iter().skip(1).map(|it| &it[shared..]).collect();
    beyond.join("\n").trim_end_matches('\n').to_owned()
}

/// Equal for two texts that differ only in a closing full stop or the case of ordinary words.
pub fn wording(text: &str) -> String {
    let normalized = normalize(text);
    if normalized.contains('\n') {
        return format!("{normalized}\0{}", layout(text));
    }
    let is_ending = |it: char| it.is_alphanumeric() || ")\"'”".contains(it);
    let body = normalized
        .strip_suffix(['.', '。'])
        .filter(|it| it.ends_with(is_ending));
    let words = body.unwrap_or(&normalized).split(' ').map(|word| {
        let lower = word.to_lowercase();
        let letters = word.trim_end_matches(',');
        let mixed = letters.chars().skip(1).any(char::is_uppercase)
            && letters.chars().any(char::is_lowercase);
        // Case tells `-v` from `-V`, `MB` from `Mb` and `userId` from `userID`.
        let ordinary = letters.chars().all(char::is_alphabetic)
            && !mixed
            && (letters.chars().count() > 2 || lexicon::is_stop_word(&lower));
        if ordinary { lower } else { word.to_owned() }
    });
    words.collect::<Vec<_>>().join(" ")
}

/// For two texts with the same wording: whether their case differs only as careless typing makes it.
/// If both open alike, then "Sunshine" against "SUNSHINE" later on is deliberate.
pub fn case_is_incidental(one: &str, other: &str) -> bool {
    let (one, other) = (normalize(one), normalize(other));
    let pairs = one.split(' ').zip(other.split(' '));
    let mut differs =
        pairs.map(|(a, b)| a.trim_end_matches(['.', '。']) != b.trim_end_matches(['.', '。']));
    differs.next() == Some(true) || !differs.any(|it| it)
}

/// With plain newlines, nothing after a line's last word, and at most one blank line in a row.
pub fn tidy_lines(text: &str) -> String {
    let mut tidy = String::with_capacity(text.len());
    for line in with_plain_newlines(text)
        .split('\n')
        .map(|line| line.trim_end_matches(is_space))
    {
        if !line.is_empty() || !(tidy.is_empty() || tidy.ends_with("\n\n")) {
            tidy.extend([line, "\n"]);
        }
    }
    tidy
}

/// Lowercase, with each run of white space replaced by `joint`.
pub fn label(text: &str, joint: &str) -> String {
    let lower = text.nfc().collect::<String>().to_lowercase();
    let words = lower.split(is_space).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(joint)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn normalising_follows_the_stored_format() {
        assert_eq!(normalize(" a \t b \r\n c "), "a b\nc");
        assert_eq!(normalize("\u{FEFF}e\u{301}\r\rX\u{85}"), "é\n\nX\u{85}");
    }

    #[test]
    fn layout_sees_nesting_but_not_margins() {
        assert_eq!(layout(" a \t b \r\n c "), layout("a b\nc"));
        assert_eq!(layout("  if a:\n    b\n"), layout("if a:\r\n  b"));
        assert_ne!(layout("if a:\n  b\n  c"), layout("if a:\n  b\nc"));
    }

    #[test]
    fn wording_ignores_only_what_carries_no_meaning() {
        assert_eq!(wording("The cat is  Miso."), wording("the cat is miso"));
        for (one, other) in [
            ("Use -v", "Use -V"),
            ("The cap is 5 MB", "The cap is 5 Mb"),
            ("Call it userId", "Call it userID"),
            ("Run cd ..", "Run cd ."),
            ("We ship today", "We ship today?"),
            ("I know C++", "I know C"),
        ] {
            assert_ne!(wording(one), wording(other));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn normalising_twice_changes_nothing(text in "[ab \t\r\n\u{A0}\u{FEFF}é]{0,30}") {
            prop_assert_eq!(normalize(&normalize(&text)), normalize(&text));
        }

        #[test]
        fn line_endings_never_matter(text in "[ab \t\n]{0,30}") {
            prop_assert_eq!(wording(&text.replace('\n', "\r\n")), wording(&text));
        }
    }
}
