//! The numbers and dates in a text, in a form in which two spellings of one compare equal.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use super::lexicon::MONTHS;

const SMALL: &str =
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen";
const TENS: [&str; 8] = [
    "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety",
];
const SCALES: [(&str, f64); 6] = [
    ("dozen", 12.0),
    ("hundred", 1e2),
    ("thousand", 1e3),
    ("million", 1e6),
    ("billion", 1e9),
    ("trillion", 1e12),
];
const SHORT_SCALES: [(&str, f64); 7] = [
    ("k", 1e3),
    ("K", 1e3),
    ("M", 1e6),
    ("mn", 1e6),
    ("B", 1e9),
    ("bn", 1e9),
    ("tn", 1e12),
];

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let scale = r"(?:(?<scale> (?:dozen|hundred|thousand|million|billion|trillion)|[kKMB]| ?(?:mn|bn|tn))(?-u:\b))?";
    let number = r"(?<minus>(?:^|[ (])[-−])?(?<number>\d+(?:,[0-9]{1,2}(?-u:\b)|(?:,[0-9]{3}(?-u:\b))*(?:\.\d+)*))";
    let pattern = format!(
        r"(?<iso>[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}})|{number}{scale}(?<percent> ?(?:%|per ?cent))?|(?i:[a-z]+ty-[a-z]+)|[A-Za-z]+"
    );
    Regex::new(&pattern).expect("the pattern is valid")
});

fn plain(number: &str) -> String {
    let has_decimal_comma = number
        .rsplit_once(',')
        .is_some_and(|(_, last)| last.len() < 3);
    let digits = number.replace(',', if has_decimal_comma { "." } else { "" });
    let trimmed = match digits.split_once('.') {
        None => digits.trim_start_matches('0'),
        // In much of the world, 1.200 is not 1.2.
        Some((_, rest)) if rest.len() == 3 || rest.contains('.') => &digits,
        Some(_) => digits.trim_end_matches('0').trim_end_matches('.'),
    };
    if trimmed.is_empty() {
        "0".to_owned()
    } else {
        trimmed.to_owned()
    }
}

fn value_of(token: &regex::Captures) -> Option<String> {
    let number = plain(token.name("number")?.as_str());
    let scale = SCALES.iter().chain(&SHORT_SCALES).find(|(name, _)| {
        token
            .name("scale")
            .is_some_and(|it| it.as_str().trim() == *name)
    });
    let scaled =
        scale.and_then(|(_, factor)| Some(format!("{:.0}", number.parse::<f64>().ok()? * factor)));
    Some(format!(
        "{}{}",
        token.name("minus").map_or("", |_| "-"),
        scaled.unwrap_or(number)
    ))
}

fn value_in_words(word: &str) -> Option<usize> {
    let small = |word: &str| SMALL.split_whitespace().position(|it| it == word);
    let (tens, units) = word.split_once('-').unwrap_or((word, ""));
    small(word).or_else(|| {
        Some(20 + 10 * TENS.iter().position(|it| *it == tens)? + small(units).unwrap_or(0))
    })
}

/// A percentage gives its number, and also that number with `%`.
fn in_text(text: &str) -> BTreeSet<String> {
    let text: String = text.nfkc().collect();
    let mut figures = BTreeSet::new();
    for token in TOKEN.captures_iter(&text) {
        if let Some(iso) = token.name("iso") {
            let parts: Vec<String> = iso.as_str().split('-').map(plain).collect();
            let month = parts[1]
                .parse::<usize>()
                .ok()
                .and_then(|month| MONTHS.get(month.checked_sub(1)?));
            figures.extend([
                parts[0].clone(),
                month.map_or_else(|| parts[1].clone(), |it| (*it).to_owned()),
                parts[2].clone(),
            ]);
        } else if let Some(number) = value_of(&token) {
            figures.extend(token.name("percent").map(|_| format!("{number}%")));
            figures.insert(number);
        } else {
            let (word, span) = (token[0].to_ascii_lowercase(), token.get_match().range());
            let beside_digit = text[..span.start].trim_end().ends_with(char::is_numeric)
                || text[span.end..]
                    .trim_start_matches([' ', '.'])
                    .starts_with(char::is_numeric);
            // "One" is as often a pronoun, and "May" a verb.
            let value = value_in_words(&word).filter(|value| *value != 1);
            let is_month = |name: &&&str| {
                (**name == word && word != "may")
                    || (beside_digit && word.len() >= 3 && name.starts_with(&word))
            };
            let month = MONTHS
                .iter()
                .find(is_month)
                .filter(|_| token[0].starts_with(char::is_uppercase));
            figures.extend(
                value.map(|it| it.to_string()).or(month
                    .or(SCALES.iter().map(|(name, _)| name).find(|it| **it == word))
                    .map(|it| (*it).to_owned())),
            );
        }
    }
    figures
}

/// The figures of `claim` that `evidence` lacks.
pub fn unsupported(claim: &str, evidence: &str) -> Vec<String> {
    let mut held = in_text(evidence);
    held.extend(
        evidence
            .split(|it: char| !it.is_alphabetic())
            .any(|word| word.eq_ignore_ascii_case("one"))
            .then(|| "1".to_owned()),
    );
    in_text(claim)
        .into_iter()
        .filter(|figure| !held.contains(figure))
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn other_spellings_of_a_figure_support_it() {
        for (claim, evidence) in [
            ("1200 users", "1,200 users"),
            ("$5bn and 25", "5,000,000,000 and twenty-five"),
            ("3.5", "3,5"),
            ("three kilns", "3 kilns"),
            ("up 5.0%", "up 5 percent"),
            ("on 5 March 2021", "2021-03-05"),
            ("in September 2020", "Sept. 2020"),
            ("It may be one cause", "no figures"),
        ] {
            assert_eq!(unsupported(claim, evidence), [""; 0], "{claim}");
        }
    }

    #[test]
    fn a_different_figure_does_not() {
        for (claim, evidence) in [
            ("42", "142"),
            ("4.2", "42"),
            ("5 billion", "5 million"),
            ("12%", "12 people"),
            ("June 2020", "July 2020"),
            ("４３", "42"),
            ("seven", "6"),
            ("900k", "900"),
            ("40", "at -40"),
            ("1.2", "1.200"),
        ] {
            assert!(!unsupported(claim, evidence).is_empty(), "{claim}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_number_is_supported_only_by_itself(claimed in 0u32..2000, held in 0u32..2000, unit in "(| kg|ms|th)") {
            prop_assert_eq!(unsupported(&format!("about {claimed}{unit}."), &format!("({held}{unit})")).is_empty(), claimed == held);
        }
    }
}
