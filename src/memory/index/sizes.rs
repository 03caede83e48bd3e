//! Judges how much memory namespaces would take, before they are loaded.

use std::time::Duration;

use foldhash::HashMap;

use super::rows::Rows;

/// What a short atom takes apart from its vector and its text.
const BYTES_PER_ATOM: usize = 480;
const SMALLEST_VECTOR: usize = 384;
const REMEMBERED: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Size {
    pub atoms: i64,
    pub bytes: usize,
}

pub struct Sizes(moka::sync::Cache<String, Size>);

impl Default for Sizes {
    fn default() -> Self {
        Self(
            moka::sync::Cache::builder()
                .time_to_live(REMEMBERED)
                .build(),
        )
    }
}

impl Sizes {
    pub fn note(&self, namespace: &str, size: Size) {
        self.0.insert(namespace.to_owned(), size);
    }

    pub async fn of(
        &self,
        rows: &Rows,
        namespaces: &[&str],
    ) -> sqlx::Result<HashMap<String, Size>> {
        let mut sizes = HashMap::from_iter(
            namespaces
                .iter()
                .filter_map(|name| Some(((*name).to_owned(), self.0.get(*name)?))),
        );
        let unknown = Vec::from_iter(
            namespaces
                .iter()
                .copied()
                .filter(|name| !sizes.contains_key(*name)),
        );
        if unknown.is_empty() {
            return Ok(sizes);
        }
        let counted = sqlx::query_as(
            "SELECT name, (SELECT count(*) FROM atoms WHERE namespace = name), (
                 SELECT coalesce(avg(bytes), 0)::bigint FROM (SELECT octet_length(content) AS bytes FROM atoms WHERE namespace = name LIMIT 200) AS sample
             ) FROM unnest($1::text[]) AS name",
        );
        let counted: Vec<(String, i64, i64)> = counted.bind(unknown).fetch_all(&rows.pool).await?;
        let vector = rows.model.as_ref().map_or(0, |model| {
            model.dimensions.map_or(SMALLEST_VECTOR, |it| it as usize)
        });
        for (name, atoms, text_bytes) in counted {
            let size = Size {
                atoms,
                bytes: atoms.max(1) as usize * (BYTES_PER_ATOM + vector + 2 * text_bytes as usize),
            };
            self.note(&name, size);
            sizes.insert(name, size);
        }
        Ok(sizes)
    }
}
