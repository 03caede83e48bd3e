//! How alike two texts are in their letters, measured as PostgreSQL's `pg_trgm` does.

/// The distinct three-letter runs of a text's words, sorted.
pub struct Trigrams(Vec<[char; 3]>);

impl Trigrams {
    pub fn of(text: &str) -> Self {
        let mut trigrams = Vec::new();
        for word in text
            .to_lowercase()
            .split(|it: char| !it.is_alphanumeric())
            .filter(|it| !it.is_empty())
        {
            let mut window = [' '; 3];
            for letter in word.chars().chain([' ']) {
                window = [window[1], window[2], letter];
                trigrams.push(window);
            }
        }
        trigrams.sort_unstable();
        trigrams.dedup();
        Self(trigrams)
    }

    /// The share of their trigrams that both have, from 0 to 1.
    pub fn likeness(&self, other: &Self) -> f32 {
        let shared = self
            .0
            .iter()
            .filter(|trigram| other.0.binary_search(trigram).is_ok())
            .count();
        shared as f32 / (self.0.len() + other.0.len() - shared).max(1) as f32
    }

    /// Whether the likeness reaches `least`. Gives up as soon as it cannot.
    pub fn reaches(&self, other: &Self, least: f32) -> bool {
        let may_miss = ((1.0 - least) * self.0.len() as f32).ceil() as usize;
        let mut missing = self
            .0
            .iter()
            .filter(|trigram| other.0.binary_search(trigram).is_err());
        missing.nth(may_miss).is_none() && self.likeness(other) >= least
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn it_agrees_with_the_example_in_the_manual_of_pg_trgm() {
        assert_eq!(
            Trigrams::of("word").likeness(&Trigrams::of("two words")),
            4.0 / 11.0
        );
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn giving_up_early_changes_no_verdict(one in "[ab ]{0,20}", other in "[ab ]{0,20}", least in 0f32..=1.0) {
            let (one, other) = (Trigrams::of(&one), Trigrams::of(&other));
            prop_assert_eq!(one.reaches(&other, least), one.likeness(&other) >= least);
        }
    }
}
