//! Favours atoms from, or about, the time that a query names.

use chrono::Datelike;

use super::Scored;
use super::spread::{total, weighted_sum};
use crate::memory::index::Dated;
use crate::text::dates::Period;
use crate::text::lexicon::{self, WordSet, word_set};
use crate::text::terms::{QueryTerm, Role};

/// The standard scores that being in the period adds to an average match.
const MOST_GAIN: f32 = 2.0;
/// Strong matches lie further apart, so the gain grows with the score, and is twice as much at this one.
const DOUBLED_AT: f32 = 3.0;
/// People report things in the days after they happen.
const DAYS_OF_GRACE: i32 = 7;
const YEARS_BACK: u32 = 30;

/// Day numbers, earliest first.
struct Ranges(Vec<(i32, i32)>);

impl Ranges {
    fn of(period: Period) -> Self {
        let years = if period.any_year { YEARS_BACK } else { 0 };
        let periods = (0..=years)
            .rev()
            .filter_map(|back| period.years_earlier(back));
        Self(
            periods
                .map(|it| (it.first.num_days_from_ce(), it.last.num_days_from_ce()))
                .collect(),
        )
    }

    /// 1 within a range, a half just after one, and otherwise 0.
    fn fit(&self, (first, last): (i32, i32)) -> f32 {
        match self.0[..self.0.partition_point(|(start, _)| *start <= last)].last() {
            // A text about a whole year is not about each day of it.
            Some((start, end)) if last - first > 31 + end - start => 0.0,
            Some((_, end)) if first <= *end => 1.0,
            Some((_, end)) if first <= end + DAYS_OF_GRACE => 0.5,
            _ => 0.0,
        }
    }

    fn fit_of(&self, dated: &Dated) -> f32 {
        self.fit((dated.written, dated.written))
            .max(dated.mentioned.map_or(0.0, |days| self.fit(days)))
    }
}

/// With `suffices`, the query asks for nothing but the time, so being in it is relevance enough.
pub(super) fn favour(scored: &mut [Scored], period: Period, suffices: bool) {
    let ranges = Ranges::of(period);
    let (mut inside, mut all) = (0.0, 0.0);
    for shard in scored.iter_mut() {
        // Atoms written in a row mostly share their dates.
        for run in shard.shard.dates.chunk_by(Dated::eq) {
            shard
                .timeliness
                .extend(std::iter::repeat_n(ranges.fit_of(&run[0]), run.len()));
        }
        (inside, all) = (
            inside + weighted_sum(&shard.timeliness, &shard.weights),
            all + total(&shard.weights),
        );
    }
    // A period that holds nearly everything tells next to nothing apart.
    let gain = MOST_GAIN * (2.0 * (1.0 - inside / all.max(1.0)) as f32).clamp(1e-6, 1.0);
    for shard in scored {
        shard.timeliness.iter_mut().for_each(|fit| *fit *= gain);
        shard.timely_enough = suffices.then_some(gain);
    }
}

/// What an atom's timeliness adds to a score of `base`.
#[inline]
pub(super) fn gain(timeliness: f32, base: f32) -> f32 {
    timeliness * (1.0 + base.max(0.0) / DOUBLED_AT)
}

/// Whether a term only helps to name a time, or to ask what went on.
pub(super) fn is_about_time(term: &QueryTerm) -> bool {
    static FILLERS: WordSet = word_set!(
        "last past previous ago since day week weekend month year night morning spring summer autumn fall
        winter one two three four five six happen go say tell talk discuss learn note rememb memori save
        work anyth everyth thing event show list"
    );
    term.role != Role::Word
        || term.token.starts_with(char::is_numeric)
        || lexicon::is_date_word(&term.token)
        || FILLERS.contains(&*term.stem)
}
