//! The time that a text names, such as "last March", "in 2023" or "8 May 2023". English only.

use chrono::{Datelike, Days, Months, NaiveDate, Weekday};

use super::lexicon::{MONTHS, WordSet, word_set};

/// A bare number is a year only after one of these, so that port 2019 is not.
static BEFORE_A_TIME: WordSet =
    word_set!("in during since before after until from between of throughout year early late mid");
static UNITS: WordSet = word_set!(
    "ms s seconds minutes hours days bytes kb mb gb bits items rows lines words tokens users people
    euros dollars steps requests characters"
);
const NUMBERS: [&str; 12] = [
    "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven",
    "twelve",
];
/// By their first month, in the northern hemisphere.
const SEASONS: [(&str, u32); 5] = [
    ("spring", 3),
    ("summer", 6),
    ("autumn", 9),
    ("fall", 9),
    ("winter", 12),
];

/// Days, both ends included.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Period {
    pub first: NaiveDate,
    pub last: NaiveDate,
    /// No year was named. The dates are the latest such, and earlier years may be meant.
    pub any_year: bool,
}

impl Period {
    fn days(first: NaiveDate, count: u64) -> Option<Self> {
        Some(Self {
            first,
            last: first.checked_add_days(Days::new(count - 1))?,
            any_year: false,
        })
    }

    fn months(year: i32, month: u32, count: u32) -> Option<Self> {
        let first = NaiveDate::from_ymd_opt(year, month, 1)?;
        Some(Self {
            first,
            last: first.checked_add_months(Months::new(count))?.pred_opt()?,
            any_year: false,
        })
    }

    pub fn years_earlier(self, years: u32) -> Option<Self> {
        let back = |day: NaiveDate| day.checked_sub_months(Months::new(12 * years));
        Some(Self {
            first: back(self.first)?,
            last: back(self.last)?,
            ..self
        })
    }
}

/// The first time that `text` names, read as of `today`.
pub fn period_in(text: &str, today: NaiveDate) -> Option<Period> {
    let lower = text.to_ascii_lowercase();
    let words: Vec<&str> = lower
        .split(|it: char| !it.is_alphanumeric() && it != '-')
        .filter(|it| !it.is_empty())
        .collect();
    let (at, period) = (0..words.len()).find_map(|at| {
        Some((
            at,
            Reader {
                words: &words,
                at,
                today,
            }
            .period()?,
        ))
    })?;
    let (first, last) = match at.checked_sub(1).map(|before| words[before]) {
        Some("since") => (period.first, today.max(period.last)),
        Some("after") => (period.last, today.max(period.last)),
        Some("before") => (NaiveDate::MIN, period.first.pred_opt()?),
        Some("until") => (NaiveDate::MIN, period.last),
        Some("between" | "from") => {
            let joint =
                (at + 1..words.len().min(at + 5)).find(|it| matches!(words[*it], "and" | "to"));
            let end = joint.and_then(|joint| {
                let words = [&["in"], &words[joint + 1..]].concat();
                Reader {
                    words: &words,
                    at: 1,
                    today,
                }
                .period()
            });
            return Some(Period {
                last: end.map_or(period.last, |end| end.last.max(period.last)),
                ..period
            });
        }
        _ => return Some(period),
    };
    Some(Period {
        first,
        last,
        any_year: false,
    })
}

struct Reader<'a> {
    words: &'a [&'a str],
    at: usize,
    today: NaiveDate,
}

fn year_of(word: &str) -> Option<i32> {
    word.parse()
        .ok()
        .filter(|year| (1900..=2100).contains(year))
}

fn day_of(word: &str) -> Option<u32> {
    let digits = ["st", "nd", "rd", "th"]
        .iter()
        .find_map(|it| word.strip_suffix(it))
        .unwrap_or(word);
    digits.parse().ok().filter(|day| (1..=31).contains(day))
}

fn month_of(word: &str) -> Option<u32> {
    let is_it = |name: &&str| {
        *name == word || (matches!(word, "sept") || word.len() == 3) && name.starts_with(word)
    };
    MONTHS.iter().position(is_it).map(|index| index as u32 + 1)
}

impl Reader<'_> {
    fn word(&self, offset: isize) -> &str {
        self.at
            .checked_add_signed(offset)
            .and_then(|at| self.words.get(at))
            .copied()
            .unwrap_or_default()
    }

    fn period(&self) -> Option<Period> {
        match self.word(0) {
            "today" | "tonight" => Period::days(self.today, 1),
            "yesterday" => Period::days(self.today.pred_opt()?, 1),
            "last" | "past" | "previous" => self.relative(1),
            "this" => self.relative(0),
            _ if self.word(2) == "ago" => self.ago(),
            word if word.starts_with(|it: char| it.is_ascii_digit()) => self.numeric(),
            word => self.month_first(month_of(word)?),
        }
    }

    fn numeric(&self) -> Option<Period> {
        let word = self.word(0);
        if let Some(day) = word
            .get(..10)
            .and_then(|it| NaiveDate::parse_from_str(it, "%Y-%m-%d").ok())
        {
            return Period::days(day, 1);
        }
        if let Some((year, month)) = word.split_once('-').filter(|(_, month)| month.len() == 2) {
            return Period::months(year_of(year)?, month.parse().ok()?, 1);
        }
        if let Some(year) = year_of(word) {
            let is_year = BEFORE_A_TIME.contains(self.word(-1)) && !UNITS.contains(self.word(1));
            return Period::months(year, 1, 12).filter(|_| is_year);
        }
        let month_at = if self.word(1) == "of" { 2 } else { 1 };
        let (day, year) = (day_of(word)?, year_of(self.word(month_at + 1)));
        // "Step 2 may fail" names no day.
        let is_verb = self.word(month_at) == "may"
            && year.is_none()
            && self.word(-1) != "on"
            && month_at == 1;
        self.calendar(
            year,
            month_of(self.word(month_at)).filter(|_| !is_verb)?,
            Some(day),
        )
    }

    fn month_first(&self, month: u32) -> Option<Period> {
        let day = day_of(self.word(1));
        let year = year_of(self.word(if day.is_some() || self.word(1) == "of" {
            2
        } else {
            1
        }));
        // Alone, "May" may be a verb and "Jan" a name.
        let is_introduced = BEFORE_A_TIME.contains(self.word(-1))
            && (self.word(0).len() > 3 || self.word(-1) == "in");
        self.calendar(year, month, day)
            .filter(|_| day.is_some() || year.is_some() || is_introduced)
    }

    fn calendar(&self, year: Option<i32>, month: u32, day: Option<u32>) -> Option<Period> {
        let named = year.unwrap_or(self.today.year() - i32::from(month > self.today.month()));
        let period = match day {
            Some(day) => Period::days(NaiveDate::from_ymd_opt(named, month, day)?, 1),
            None => Period::months(named, month, 1),
        };
        period.map(|period| Period {
            any_year: year.is_none(),
            ..period
        })
    }

    /// "Last" is one step back and "this" none.
    fn relative(&self, steps: u32) -> Option<Period> {
        let (unit, today) = (self.word(1), self.today);
        if let (Ok(count), 1) = (unit.parse(), steps) {
            return Some(Period {
                first: self.back(count, self.word(2))?.first,
                last: today,
                any_year: false,
            });
        }
        let latest = |first_month: u32, months: u32| {
            let period = Period::months(today.year(), first_month, months)?;
            (0..3)
                .filter_map(|years| period.years_earlier(years))
                .find(|it| {
                    if steps == 0 {
                        it.first <= today
                    } else {
                        it.last < today
                    }
                })
        };
        if let Some(month) = month_of(unit)
            .filter(|_| (steps == 1 || unit != "may") && year_of(self.word(2)).is_none())
        {
            return latest(month, 1);
        }
        if let Some((_, month)) = SEASONS.iter().find(|(name, _)| *name == unit) {
            return latest(*month, 3);
        }
        let weekday = |day: Weekday| {
            std::iter::successors(today.pred_opt(), NaiveDate::pred_opt)
                .find(|it| it.weekday() == day)
        };
        match unit {
            "night" | "morning" | "afternoon" | "evening" => self.back(steps, "day"),
            "weekend" => Period::days(weekday(Weekday::Sat)?, 2),
            _ if unit.len() > 3 && unit.ends_with("day") => {
                Period::days(weekday(unit.parse().ok()?)?, 1)
            }
            "week" | "month" | "year" if self.word(2) != "of" => {
                let period = self.back(steps, unit)?;
                // "The past week" runs up to today.
                Some(Period {
                    last: if self.word(-1) == "the" {
                        today.max(period.last)
                    } else {
                        period.last
                    },
                    ..period
                })
            }
            _ => None,
        }
    }

    fn ago(&self) -> Option<Period> {
        let count = match self.word(0) {
            "a" | "an" => 1,
            word => word.parse().ok().or(NUMBERS
                .iter()
                .position(|it| *it == word)
                .map(|index| index as u32 + 1))?,
        };
        self.back(count, self.word(1))
    }

    /// The calendar day, week, month or year that lies `count` of them before today's.
    fn back(&self, count: u32, unit: &str) -> Option<Period> {
        let days_back = |days: u64| self.today.checked_sub_days(Days::new(days));
        match unit.trim_end_matches('s') {
            "day" => Period::days(days_back(count.into())?, 1),
            "week" => Period::days(
                days_back(
                    7 * u64::from(count) + u64::from(self.today.weekday().num_days_from_monday()),
                )?,
                7,
            ),
            "month" => self
                .today
                .checked_sub_months(Months::new(count))
                .and_then(|day| Period::months(day.year(), day.month(), 1)),
            "year" => Period::months(self.today.year().checked_sub_unsigned(count)?, 1, 12),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A Wednesday.
    const TODAY: NaiveDate = NaiveDate::from_ymd_opt(2027, 2, 10).unwrap();

    #[test]
    fn named_times_become_days() {
        for (text, expected) in [
            ("What did we ship last March?", "2026-03-01 2026-03-31"),
            ("last February", "2026-02-01 2026-02-28"),
            ("Where was I in 2023?", "2023-01-01 2023-12-31"),
            ("on 8 May, 2023", "2023-05-08 2023-05-08"),
            ("May 8th, 2023", "2023-05-08 2023-05-08"),
            ("the last week of Sept 2024", "2024-09-01 2024-09-30"),
            ("at 2024-02-29T10:00", "2024-02-29 2024-02-29"),
            ("in 2024-08", "2024-08-01 2024-08-31"),
            ("between 2022 and 2023", "2022-01-01 2023-12-31"),
            ("yesterday", "2027-02-09 2027-02-09"),
            ("last week", "2027-02-01 2027-02-07"),
            ("last Friday", "2027-02-05 2027-02-05"),
            ("last summer", "2026-06-01 2026-08-31"),
            ("two months ago", "2026-12-01 2026-12-31"),
            ("in the last 3 days", "2027-02-07 2027-02-10"),
            ("since June", "2026-06-01 2027-02-10"),
        ] {
            let period = period_in(text, TODAY).expect(text);
            assert_eq!(
                format!("{} {}", period.first, period.last),
                expected,
                "{text}"
            );
        }
        assert!(period_in("in June", TODAY).unwrap().any_year);
    }

    #[test]
    fn other_numbers_and_words_do_not() {
        for text in [
            "port 2019",
            "in 2000 ms",
            "May I restart it?",
            "this may fail",
            "step 2 may fail",
            "a gift from Jan",
            "900000 years ago",
            "the last one",
        ] {
            assert_eq!(period_in(text, TODAY), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_period_never_ends_before_it_starts(
            text in "((last|this|the|since|after|before|in|of|may|feb|ago|days?|weeks?|months|years|[0-9]{1,2}|20[0-9]{2}|[0-9]{9,11}|é) ){1,6}"
        ) {
            prop_assert!(period_in(&text, TODAY).is_none_or(|period| period.first <= period.last));
        }
    }
}
