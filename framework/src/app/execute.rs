//! A command or an append, before it is sent.

use std::convert::Infallible;
use std::future::IntoFuture;

use compact_str::CompactString;
use futures_util::future::BoxFuture;
use serde::Serialize;

use super::App;
use super::retract::Retract;
use crate::decision::{Append, Command, CommandDigest, Decider, IdempotencyKey, Receipt};
use crate::error::{Error, ErrorKind, ExecuteError, Result, guarded};
use crate::event::canonical::{self, OptionalFields};
use crate::event::{Appendable, Event, Retracted};
use crate::raw::{Conflict, Origin};

type Executing<E, R> = BoxFuture<'static, Result<Receipt<E>, ExecuteError<R>>>;

/// A call of [`App::execute`], [`App::append`] or [`App::retract`]. Nothing happens until it is awaited.
#[must_use = "nothing happens until this is awaited"]
#[derive(Debug)]
pub struct Execute<T> {
    app: App,
    command: T,
    origin: Origin,
    /// Only a call with a key needs a digest, so only then must the command be `Serialize`.
    key: Option<(CompactString, CommandDigest<T>)>,
}

impl<T> Execute<T> {
    pub(super) fn new(app: &App, command: T) -> Self {
        Self { app: app.clone(), command, origin: Origin::default(), key: None }
    }

    /// Checks the call's options, and gives its idempotency key if it has one.
    fn checked_key(&self) -> Result<Option<IdempotencyKey>> {
        self.origin.check()?;
        let Some((text, digest)) = &self.key else { return Ok(None) };
        let digest = guarded(|| digest(&self.command, OptionalFields::ByName))?;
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
    ///
    /// Commands are compared by their serde names and values. A field that is `None` does not count,
    /// so a later release can add one.
    pub fn idempotency_key(self, key: impl AsRef<str>) -> Self {
        Self { key: Some((key.as_ref().into(), canonical::digest_with)), ..self }
    }
}

impl<E: Appendable> Execute<Append<E>> {
    /// Makes the append safe to send again, as for a command. A repeat must have the same events,
    /// and may have another condition.
    pub fn idempotency_key(self, key: impl AsRef<str>) -> Self {
        Self { key: Some((key.as_ref().into(), Append::digest)), ..self }
    }
}

impl<E: Event> Execute<Retract<E>> {
    /// Makes the retraction safe to send again, as for a command.
    pub fn idempotency_key(self, key: impl AsRef<str>) -> Self {
        let digest: CommandDigest<Retract<E>> = |retract, _| canonical::digest(&retract.target);
        Self { key: Some((key.as_ref().into(), digest)), ..self }
    }

    /// Reads the target, and appends its retraction.
    async fn run(self) -> Result<Receipt<Retracted<E>>, ExecuteError<Infallible>> {
        let key = self.checked_key().map_err(ExecuteError::Failed)?;
        let retraction = match self.command.with_copy(&self.app).await {
            Ok(retraction) => retraction,
            // The key has not been looked up, so this may be the repeat of a success.
            Err(error) if key.is_some() && error.kind() != ErrorKind::Input => {
                return Err(ExecuteError::Unknown(error));
            }
            Err(error) => return Err(ExecuteError::Failed(error)),
        };
        let append = Append::new(vec![retraction], None);
        self.app.0.decisions.execute(append, self.origin, key).await.map_err(|error| match error {
            ExecuteError::Refused(_) => unreachable!("it has no condition"),
            ExecuteError::Failed(error) => ExecuteError::Failed(error),
            ExecuteError::Unknown(error) => ExecuteError::Unknown(error),
        })
    }
}

/// The first step of every command and append. The next is in `decision/handle.rs`.
fn send<C: Command>(call: Execute<C>) -> Executing<C::Event, C::Refusal> {
    Box::pin(async move {
        let key = call.checked_key().map_err(ExecuteError::Failed)?;
        let digest = call.key.map(|(_, digest)| digest);
        call.app.0.decisions.execute_digested(call.command, call.origin, key, digest).await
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
        if self.command.events().is_empty() {
            let error = Error::Invalid("an append needs at least one event".into());
            return Box::pin(async { Err(ExecuteError::Failed(error)) });
        }
        send(self)
    }
}

impl<E: Event> IntoFuture for Execute<Retract<E>> {
    type Output = Result<Receipt<Retracted<E>>, ExecuteError<Infallible>>;
    type IntoFuture = Executing<Retracted<E>, Infallible>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
