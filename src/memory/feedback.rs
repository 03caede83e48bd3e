//! Whether a recalled atom was useful. Kept apart from access counts, since exposure is not use.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use super::atom::as_text;
use super::fields::{Remark, within};
use super::store::Operation;
use super::{Error, Memory, Result};
use crate::auth::Grants;
use crate::time::Time;

#[derive(Debug, Deserialize, JsonSchema)]
pub struct NewFeedback {
    #[serde(rename = "atomID")]
    pub atom: Uuid,
    /// 1 if it helped, 0 if it made no difference, -1 if it misled.
    #[schemars(range(min = -1, max = 1))]
    pub signal: i16,
    pub reason: Option<Remark>,
    #[serde(default = "explicit")]
    #[schemars(length(max = 100))]
    pub source: String,
}

fn explicit() -> String {
    "explicit".to_owned()
}

#[derive(Debug, Serialize, Deserialize, sqlx::FromRow)]
pub struct Feedback {
    #[serde(serialize_with = "as_text", skip_deserializing)]
    pub id: i64,
    pub atom_id: Uuid,
    pub signal: i16,
    pub reason: Option<String>,
    pub source: String,
    pub created_at: Time,
}

impl Memory {
    pub async fn give_feedback(&self, grants: &Grants, new: NewFeedback) -> Result<Feedback> {
        let source =
            within(new.source, 100).map_err(|fault| Error::Invalid(format!("source {fault}")))?;
        if !(-1..=1).contains(&new.signal) {
            return Err(Error::Invalid("signal must be -1, 0 or 1".to_owned()));
        }
        let (mut write, _) = self.write_atom(grants, new.atom, &[]).await?;
        let insert = sqlx::query_as(
            "INSERT INTO atom_feedback (atom_id, signal, reason, source) VALUES ($1, $2, $3, $4) RETURNING *",
        );
        let insert = insert
            .bind(new.atom)
            .bind(new.signal)
            .bind(new.reason.map(Remark::into_inner))
            .bind(&source);
        let feedback = insert.fetch_one(&mut *write.transaction).await?;
        write.record(
            Operation::Feedback,
            new.atom,
            json!({"signal": new.signal, "source": source}),
        );
        write.commit().await?;
        Ok(feedback)
    }
}
