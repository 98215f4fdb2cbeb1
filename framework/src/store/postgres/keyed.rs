//! The keyed state. Each call is one statement, so a frozen node holds no lock in it.

use bytes::Bytes;
use tokio_postgres::types::Type;

use super::client::{StoreClient, Via};
use super::connection::Argument;
use super::rows::{PostingRows, entries};
use crate::error::Result;
use crate::store::{Range, StateBatch, StateKey, TypeHash};

pub(super) async fn get(
    client: &StoreClient,
    via: Via<'_>,
    keys: &[StateKey],
) -> Result<Vec<Option<Bytes>>> {
    let keys: Vec<&[u8]> = keys.iter().map(|key| &*key.0).collect();
    let rows = client.call(via, "get_state", &[(&keys, Type::BYTEA_ARRAY)]).await?;
    Ok(rows.iter().map(|row| row.get::<_, Option<&[u8]>>(0).map(Bytes::copy_from_slice)).collect())
}

pub(super) async fn range(
    client: &StoreClient,
    via: Via<'_>,
    range: &Range,
) -> Result<Vec<(StateKey, Bytes)>> {
    // NULL stands for no limit.
    let limit = i64::try_from(range.limit).ok();
    let mut arguments = bounds(range);
    arguments.push((&limit, Type::INT8));
    let function = if range.backwards { "range_state_desc" } else { "range_state_asc" };
    Ok(entries(&client.call(via, function, &arguments).await?))
}

pub(super) async fn count(client: &StoreClient, range: &Range) -> Result<u64> {
    let rows = client.call(Via::Pool, "count_state", &bounds(range)).await?;
    Ok(rows.iter().map(|row| row.get::<_, i64>(0) as u64).sum())
}

fn bounds(range: &Range) -> Vec<Argument<'_>> {
    let Range { from, to, values_below, .. } = range;
    vec![(&from.0, Type::BYTEA), (&to.0, Type::BYTEA), (values_below, Type::BYTEA)]
}

pub(super) async fn remove_unchanged(
    client: &StoreClient,
    entries: &[(StateKey, Bytes)],
) -> Result<()> {
    let (keys, values): (Vec<&[u8]>, Vec<&[u8]>) =
        entries.iter().map(|(key, value)| (&*key.0, &**value)).unzip();
    let arguments: [Argument<'_>; _] = [(&keys, Type::BYTEA_ARRAY), (&values, Type::BYTEA_ARRAY)];
    client.call(Via::Pool, "remove_unchanged", &arguments).await?;
    Ok(())
}

pub(super) async fn write(client: &StoreClient, batch: &StateBatch) -> Result<bool> {
    let swap = batch.swap.as_ref();
    let swapped_key = swap.map(|swap| &*swap.key.0);
    let old = swap.and_then(|swap| swap.old.as_deref());
    let new = swap.and_then(|swap| swap.new.as_deref());
    let mut keys = Vec::<&[u8]>::new();
    let mut values = Vec::<&[u8]>::new();
    let mut removals = Vec::<&[u8]>::new();
    for (key, value) in &batch.writes {
        match value {
            Some(value) => {
                keys.push(&key.0);
                values.push(value);
            }
            None => removals.push(&key.0),
        }
    }
    let mut postings = PostingRows::default();
    for (term, positions) in &batch.postings {
        positions.iter().for_each(|position| postings.push(*term, *position, TypeHash::default()));
    }
    let mut arguments: Vec<Argument<'_>> = vec![
        (&swapped_key, Type::BYTEA),
        (&old, Type::BYTEA),
        (&new, Type::BYTEA),
        (&keys, Type::BYTEA_ARRAY),
        (&values, Type::BYTEA_ARRAY),
        (&removals, Type::BYTEA_ARRAY),
    ];
    arguments.extend(postings.arguments());

    let answer = client.call_pooled(client.heads.head(), "write_state", &arguments).await?;
    let is_written = answer.rows.first().is_some_and(|row| row.get(0));
    match swap {
        // The reply to an earlier try was lost, and this one may have met that one's result.
        Some(swap) if !is_written && answer.was_repeated => {
            let present = get(client, Via::Pool, std::slice::from_ref(&swap.key)).await?;
            Ok(present == [swap.new.clone()])
        }
        _ => Ok(is_written),
    }
}
