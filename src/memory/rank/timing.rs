//! Favours atoms from, or about, the time that a query names.

use chrono::Datelike;

use super::Scored;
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
    let fits: Vec<Vec<f32>> = scored
        .iter()
        .map(|it| {
            it.shard
                .dates
                .iter()
                .map(|dated| ranges.fit_of(dated))
                .collect()
        })
        .collect();
    let (mut inside, mut all) = (0.0, 0.0);
    for (shard, fits) in scored.iter().zip(&fits) {
        for (fit, weight) in fits.iter().zip(&shard.weights) {
            (inside, all) = (inside + fit * weight, all + weight);
        }
    }
    // A period that holds nearly everything tells nothing apart.
    let gain = MOST_GAIN * (2.0 * (1.0 - inside / f32::max(all, 1.0))).min(1.0);
    for (shard, fits) in scored.iter_mut().zip(fits) {
        shard
            .base
            .iter_mut()
            .zip(&fits)
            .for_each(|(base, fit)| *base += gain * fit * (1.0 + base.max(0.0) / DOUBLED_AT));
        if suffices {
            shard.timely = fits.iter().map(|fit| *fit == 1.0).collect();
        }
    }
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
