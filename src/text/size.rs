//! How much of a budget a text spends.

use std::ops::{Add, Sub};

/// Lengths in the interface count UTF-16 units, as JavaScript clients do.
pub fn length(text: &str) -> usize {
    text.chars().map(char::len_utf16).sum()
}

/// A text's length and token estimate. Costs add up exactly, so they can be spent piece by piece.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cost {
    pub characters: usize,
    token_parts: usize,
}

// An ASCII character is 1/3.6 of a token and any other is 1/1.7: 85 and 180 parts in 306.
const PARTS_PER_TOKEN: usize = 306;
const ASCII_PARTS: usize = 85;
const OTHER_PARTS: usize = 180;

impl Cost {
    pub fn of(text: &str) -> Self {
        text.chars()
            .map(Self::of_char)
            .fold(Self::default(), Add::add)
    }

    fn of_char(character: char) -> Self {
        Self {
            characters: character.len_utf16(),
            token_parts: if character.is_ascii() {
                ASCII_PARTS
            } else {
                OTHER_PARTS
            },
        }
    }

    pub fn budget(characters: usize, tokens: Option<usize>) -> Self {
        Self {
            characters,
            token_parts: tokens.map_or(characters * OTHER_PARTS, |it| it * PARTS_PER_TOKEN),
        }
    }

    pub fn tokens(self) -> usize {
        self.token_parts.div_ceil(PARTS_PER_TOKEN)
    }

    pub fn fits(self, budget: Self) -> bool {
        self.characters <= budget.characters && self.token_parts <= budget.token_parts
    }

    pub fn half(self) -> Self {
        Self {
            characters: self.characters / 2,
            token_parts: self.token_parts / 2,
        }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            characters: self.characters + other.characters,
            token_parts: self.token_parts + other.token_parts,
        }
    }
}

impl Sub for Cost {
    type Output = Self;

    /// Stops at zero.
    fn sub(self, other: Self) -> Self {
        Self {
            characters: self.characters.saturating_sub(other.characters),
            token_parts: self.token_parts.saturating_sub(other.token_parts),
        }
    }
}

/// The first `most` characters.
pub fn prefix(text: &str, most: usize) -> &str {
    text.char_indices()
        .nth(most)
        .map_or(text, |(end, _)| &text[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_follow_the_stated_estimate() {
        assert_eq!(Cost::of(&"a".repeat(36)).tokens(), 10);
        assert_eq!(Cost::of(&"a".repeat(37)).tokens(), 11);
        assert_eq!(Cost::of(&"语".repeat(17)).tokens(), 10);
        assert_eq!(Cost::of("🚲").characters, 2);
    }
}
