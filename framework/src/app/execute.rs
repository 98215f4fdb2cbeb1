//! A command or an append, before it is sent.

use std::future::IntoFuture;

use compact_str::CompactString;
use futures_util::future::BoxFuture;
use serde::Serialize;

use super::App;
use crate::decision::{Append, Command, Decider, IdempotencyKey, Receipt};
use crate::error::{ExecuteError, Result, guarded};
use crate::event::{Appendable, canonical};
use crate::raw::{Conflict, Origin};

/// Digests a command. Only a call with a key has one, so only then must the command be `Serialize`.
type Digest<T> = fn(&T) -> Result<u128>;
type Executing<E, R> = BoxFuture<'static, Result<Receipt<E>, ExecuteError<R>>>;

/// A call of [`App::execute`] or [`App::append`]. Nothing happens until it is awaited.
#[must_use = "nothing happens until this is awaited"]
#[derive(Debug)]
pub struct Execute<T> {
    app: App,
    command: T,
    origin: Origin,
    key: Option<(CompactString, Digest<T>)>,
}

impl<T> Execute<T> {
    pub(super) fn new(app: &App, command: T) -> Self {
        Self { app: app.clone(), command, origin: Origin::default(), key: None }
    }

    /// Checks the call's options, and gives its idempotency key if it has one.
    fn checked_key(&self) -> Result<Option<IdempotencyKey>> {
        self.origin.check()?;
        let Some((text, digest)) = &self.key else { return Ok(None) };
        let digest = guarded(|| digest(&self.command))?;
        IdempotencyKey::new(text, &self.origin, digest).map(Some)
    }

    /// Who asks. It is stored with the events, and owns the idempotency key.
    pub fn user(mut self, user: impl AsRef<str>) -> Self {
        self.origin.user = Some(user.as_ref().into());
        self
    }

    /// The id of the whole conversation that this is part of. It is stored with the events.
    pub fn correlation_id(mut self, id: impl AsRef<str>) -> Self {
        self.origin.correlation = Some(id.as_ref().into());
        self
    }

    /// The id of what directly caused this. It is stored with the events.
    pub fn causation_id(mut self, id: impl AsRef<str>) -> Self {
        self.origin.causation = Some(id.as_ref().into());
        self
    }
}

impl<D: Decider + Serialize> Execute<D> {
    /// Makes the command safe to send again.
    ///
    /// The key belongs to the user, and is stored with a success: for ever, unless the app has a
    /// [`key_retention`](crate::Builder::key_retention). A repeat gets the first
    /// receipt and writes nothing; another command under the same key gets
    /// [`Error::KeyReused`](crate::Error::KeyReused). A refusal does not use the key up.
    pub fn idempotency_key(self, key: impl AsRef<str>) -> Self {
        Self { key: Some((key.as_ref().into(), canonical::digest)), ..self }
    }
}

impl<E: Appendable> Execute<Append<E>> {
    /// Makes the append safe to send again, as for a command. A repeat must have the same events,
    /// and may have another condition.
    pub fn idempotency_key(self, key: impl AsRef<str>) -> Self {
        Self { key: Some((key.as_ref().into(), Append::digest)), ..self }
    }
}

/// The first step of every command and append. The next is in `decision/handle.rs`.
fn send<C: Command>(call: Execute<C>) -> Executing<C::Event, C::Refusal> {
    Box::pin(async move {
        let key = call.checked_key().map_err(ExecuteError::Failed)?;
        call.app.0.decisions.execute(call.command, call.origin, key).await
    })
}

impl<D: Decider> IntoFuture for Execute<D> {
    type Output = Result<Receipt<D::Event>, ExecuteError<D::Error>>;
    type IntoFuture = Executing<D::Event, D::Error>;

    fn into_future(self) -> Self::IntoFuture {
        send(self)
    }
}

impl<E: Appendable> IntoFuture for Execute<Append<E>> {
    type Output = Result<Receipt<E>, ExecuteError<Conflict>>;
    type IntoFuture = Executing<E, Conflict>;

    fn into_future(self) -> Self::IntoFuture {
        send(self)
    }
}
