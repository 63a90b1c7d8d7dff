//! The samples behind the overview's charts. Scheduling needs none of them.

use allot_model::Sample;

use crate::sql::{Sql, json, record};
use crate::{Error, Lease, Store};

impl Store {
    /// Oldest first. One that is damaged leaves a gap in a chart, and is not worth an alarm.
    pub async fn samples(&self) -> Result<Vec<Sample>, Error> {
        let rows = Sql::new("SELECT record FROM samples ORDER BY time").rows(&self.readers).await?;
        Ok(rows.iter().filter_map(|row| record(row, 0).ok()).collect())
    }
}

impl Lease {
    /// Also deletes the samples that have had their time, and any that a wrong date put after it.
    pub async fn keep_sample(&self, sample: &Sample, is_lasting: bool) -> Result<(), Error> {
        let kept_for = if is_lasting { Sample::SOME_KEPT_FOR } else { Sample::ALL_KEPT_FOR };
        let delete = Sql::new("DELETE FROM samples")
            .bind("WHERE time >=", sample.time)
            .bind("OR expires <", sample.time);
        let insert = Sql::new("INSERT INTO samples (time, expires, record)")
            .bind("VALUES (", sample.time)
            .bind(",", sample.time + kept_for)
            .bind(",", json(sample)?)
            .push(")");
        self.begin().await?.finish(vec![delete, insert], None).await
    }
}
