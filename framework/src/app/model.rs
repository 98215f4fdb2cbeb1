//! Reading a model without deciding.

use std::fmt;
use std::future::IntoFuture;

use futures_util::future::BoxFuture;

use super::App;
use crate::decision::Evolve;
use crate::error::Result;
use crate::raw::Known;

/// A call of [`App::model`].
#[must_use = "nothing happens until this is awaited"]
pub struct ModelRead<M: Evolve> {
    app: App,
    key: M::Key,
    known: Option<Known>,
}

impl<M: Evolve> ModelRead<M> {
    pub(super) fn new(app: &App, key: M::Key) -> Self {
        Self { app: app.clone(), key, known: None }
    }

    /// The model as it was known at a position, a receipt or a recorded time.
    pub fn as_known(self, known: impl Into<Known>) -> Self {
        Self { known: Some(known.into()), ..self }
    }
}

impl<M: Evolve + Clone> IntoFuture for ModelRead<M> {
    type Output = Result<M>;
    type IntoFuture = BoxFuture<'static, Result<M>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { app, key, known } = self;
        Box::pin(async move {
            match known {
                Some(known) => {
                    let until = app.0.log.resolve(known).await?;
                    app.0.decisions.read_model_at(key, until).await
                }
                None => app.0.decisions.read_model(key).await,
            }
        })
    }
}

impl<M: Evolve> fmt::Debug for ModelRead<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelRead").field("known", &self.known).finish_non_exhaustive()
    }
}
