//! Reading the state of one key.

use super::definition::OWN_TABLE;
use super::manifest::GenerationId;
use super::view_reader::{Served, ViewRead};
use super::{Projection, ViewReader, Wait, rows};
use crate::error::{Result, guarded};
use crate::raw::Position;

/// Changes whenever a state may have: its generation, and the position of its last event.
pub(crate) type Stamp = (GenerationId, Position);

impl<P: Projection> ViewReader<P> {
    /// Hands `look` one key's state, or `None` if it has no row. It first waits until that no longer
    /// has the stamp `unless`.
    pub async fn get<T: Send>(
        &self,
        key: &[u8],
        wait: Wait,
        unless: Option<Stamp>,
        look: &mut (impl FnMut(Option<&P>) -> T + Send),
    ) -> Result<(Stamp, T)> {
        let mut get = Get { key, unless, look };
        loop {
            let mut watch = self.watch();
            match self.serve(wait, &mut get).await? {
                Some(found) => return Ok(found),
                None => self.changed(&mut watch).await?,
            }
        }
    }
}

struct Get<'a, F> {
    key: &'a [u8],
    unless: Option<Stamp>,
    look: &'a mut F,
}

impl<P: Projection, T: Send, F: FnMut(Option<&P>) -> T + Send> ViewRead<P> for Get<'_, F> {
    type Output = Option<(Stamp, T)>;

    async fn read(
        &mut self,
        view_reader: &ViewReader<P>,
        Served { generation, memory, wanted, .. }: Served<P>,
    ) -> Result<Option<Self::Output>> {
        let key = self.key;
        let unless = self.unless;
        let mut look = |row: Option<(Position, &P)>| {
            let (changed, state) = row.unzip();
            let stamp = (generation, changed.unwrap_or(Position::ZERO));
            guarded(|| Ok(Some((unless != Some(stamp)).then(|| (stamp, (self.look)(state))))))
        };
        if let Some(row) = memory.as_ref().and_then(|folded| folded.rows.rows.get(key)) {
            return look(row.exists.then_some((row.last.position(), &row.state)));
        }
        // This releases the lock. A row that is not in memory is current in the store, and can only
        // be replaced there by a newer one.
        if memory.is_some_and(|folded| folded.rows.is_whole) {
            return look(None);
        }
        let key = view_reader.keys(generation).row(OWN_TABLE, key);
        let (snapshot, stored) = view_reader.snapshot_with(Some(key)).await?;
        if view_reader.usable(&snapshot, wanted, None).await? != Some(generation) {
            return Ok(None);
        }
        let row = stored.as_deref().map(rows::read::<P>).transpose()?;
        look(row.as_ref().map(|row| (row.changed, &row.state)))
    }
}
