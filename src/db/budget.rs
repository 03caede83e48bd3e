//! Budgets for model calls, kept in PostgreSQL so that all processes share them.

use chrono::NaiveDate;
use foundation_actors::ledger::Books;
use sqlx::PgPool;

pub struct Budgets(pub PgPool);

pub type Ledger = foundation_actors::ledger::Ledger<Budgets>;

#[derive(Clone, Copy, PartialEq)]
pub enum Term {
    /// Starts afresh each UTC day, and counts input.
    Day,
    /// Never starts afresh, and counts output too.
    Lifetime,
}

pub struct Claim {
    pub account: String,
    pub term: Term,
    pub estimated_input_tokens: u32,
    /// The limits for the term. 0 means none.
    pub most_calls: u32,
    pub most_input_tokens: u32,
}

pub struct Receipt {
    account: String,
    day: NaiveDate,
}

impl Books for Budgets {
    type Claim = Claim;
    type Receipt = Receipt;
    /// Input and output tokens.
    type Usage = (u32, u32);

    async fn reserve(&self, claim: Claim) -> Result<Option<Receipt>, String> {
        // Where real use has outrun the estimates, it is the real use that counts.
        let day = sqlx::query_scalar(
            "INSERT INTO model_budgets AS spent (account, day, calls, estimated_input_tokens)
             SELECT $1, CASE WHEN $5 THEN 'epoch' ELSE (now() AT TIME ZONE 'UTC')::date END, 1, $2
             WHERE $4 = 0 OR $2 <= $4
             ON CONFLICT (account, day) DO UPDATE
             SET calls = spent.calls + 1, estimated_input_tokens = spent.estimated_input_tokens + $2
             WHERE ($3 = 0 OR spent.calls < $3)
                 AND ($4 = 0 OR greatest(spent.estimated_input_tokens, spent.input_tokens + $5::int * spent.output_tokens) + $2 <= $4)
             RETURNING day",
        )
        .bind(&claim.account)
        .bind(i64::from(claim.estimated_input_tokens))
        .bind(i64::from(claim.most_calls))
        .bind(i64::from(claim.most_input_tokens)).bind(claim.term == Term::Lifetime);
        let day = day
            .fetch_optional(&self.0)
            .await
            .map_err(|error| error.to_string())?;
        Ok(day.map(|day| Receipt {
            account: claim.account,
            day,
        }))
    }

    async fn settle(&self, receipt: Receipt, (input, output): (u32, u32)) -> Result<(), String> {
        let update = sqlx::query(
            "UPDATE model_budgets SET input_tokens = input_tokens + $3, output_tokens = output_tokens + $4
             WHERE account = $1 AND day = $2",
        );
        let update = update
            .bind(receipt.account)
            .bind(receipt.day)
            .bind(i64::from(input))
            .bind(i64::from(output));
        update
            .execute(&self.0)
            .await
            .map(drop)
            .map_err(|error| error.to_string())
    }
}

/// Today's calls and estimated input tokens.
pub async fn spent_today(pool: &PgPool, account: &str) -> sqlx::Result<(i64, i64)> {
    let spent = sqlx::query_as(
        "SELECT calls, estimated_input_tokens FROM model_budgets
         WHERE account = $1 AND day = (now() AT TIME ZONE 'UTC')::date",
    );
    Ok(spent
        .bind(account)
        .fetch_optional(pool)
        .await?
        .unwrap_or_default())
}
