//! How a decider asks for its models.

use std::any::{Any, type_name};
use std::borrow::Borrow;
use std::cell::RefCell;
use std::fmt;

use itertools::Itertools;
use smallvec::SmallVec;

use super::cache::{Cache, SlotId};
use super::fold::{Fold, Folded, ModelKey};
use super::model::{Evolve, Model};
use crate::error::{Error, Result, guarded};
use crate::event::Schema;
use crate::limit::Limit;

/// Declares the models that a decider depends on. Derive it, or write it to walk a tree.
///
/// ```
/// # use bailiwick::*;
/// # #[derive(Tag, Clone, serde::Serialize, serde::Deserialize)] struct UnitId(u32);
/// # #[derive(Event, serde::Serialize, serde::Deserialize)]
/// # struct Placed { #[tag] unit: UnitId, parent: Option<UnitId> }
/// # #[derive(Model, Default)] #[model(events = Placed, by = UnitId, last)]
/// # struct Unit { parent: Option<UnitId> }
/// # impl Evolve for Unit {
/// #     fn evolve(&mut self, _: &UnitId, e: &Placed, _: &Recorded) { self.parent = e.parent.clone() }
/// # }
/// struct Move { unit: UnitId, parent: UnitId }
///
/// impl Query for Move {
///     /// The new parent's ancestors.
///     type State<'a> = Vec<&'a UnitId>;
///
///     fn state<'a>(&self, models: &Models<'a>) -> Result<Self::State<'a>, Missing> {
///         let mut ancestors = Vec::new();
///         let mut unit = models.get::<Unit>(&self.parent)?;
///         while let Some(parent) = &unit.parent {
///             ancestors.push(parent);
///             unit = models.get::<Unit>(parent)?;
///         }
///         Ok(ancestors)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not declare its models",
    note = "add `#[derive(Query)]` and `#[query(name: Model = key)]` to it"
)]
pub trait Query: Send + Sync + 'static {
    /// What `decide` receives.
    type State<'a>;

    /// Asks for models. If some are [`Missing`], they are loaded and this is called again.
    fn state<'a>(&self, models: &Models<'a>) -> Result<Self::State<'a>, Missing>;

    /// Registers the models that it can ask for. Only the derive knows them.
    #[doc(hidden)]
    fn require_models(schema: Schema) -> Schema {
        schema
    }
}

/// The models of the decider `Q`, in fields with the names that its `#[query]` gives them.
///
/// Inside `impl Decider`, `Self::State<'_>` is the same type, and needs no import.
pub type State<'a, Q> = <Q as Query>::State<'a>;

/// A model has yet to be loaded. Pass this on with `?`.
#[derive(Debug)]
pub struct Missing(());

/// The models that are ready, all as of one position.
pub struct Models<'a> {
    cache: &'a Cache,
    asked: RefCell<Asked>,
}

/// The models for a number of keys that is known only at run time, in the order of those keys.
pub struct Each<'a, M: Model>(Vec<&'a Folded<M>>);

/// What a query has asked for so far.
#[derive(Default)]
struct Asked {
    models: MissingModels,
    count: usize,
    type_names: SmallVec<[&'static str; 4]>,
}

/// Why a query could not be answered from the cache.
#[derive(Default)]
pub(crate) struct MissingModels {
    /// The models that are not ready, each in its starting state.
    pub wanted: Vec<(ModelKey, Box<dyn Fold>)>,
    /// The models that were there. They must stay while the others are loaded.
    pub found: SmallVec<[SlotId; 4]>,
}

/// The result of running something that asks for models.
pub(crate) enum Attempt<T> {
    Done(T),
    /// It has had no effect, and can be run again once these are loaded.
    Missing(MissingModels),
}

impl<'a> Models<'a> {
    /// The model for a key.
    #[inline]
    pub fn get<M: Evolve>(&self, key: &M::Key) -> Result<&'a M, Missing> {
        Ok(&self.folded::<M>(key)?.model)
    }

    /// The model for a key that there may not be. With no key, the decision does not depend on it.
    pub fn optional<M: Evolve>(
        &self,
        key: Option<&impl Borrow<M::Key>>,
    ) -> Result<Option<&'a M>, Missing> {
        key.map(|key| self.get(key.borrow())).transpose()
    }

    /// The model for each key. With no keys, the decision depends on none of these models.
    pub fn each<M: Evolve>(
        &self,
        keys: impl IntoIterator<Item: Borrow<M::Key>>,
    ) -> Result<Each<'a, M>, Missing> {
        // One key past the limit is enough to report it, and ends an endless iterator.
        let keys = keys.into_iter().take(Limit::ModelsPerDecision.max() + 1);
        // Every key is asked for before the first failure counts, so that all load together.
        let models: Vec<_> = keys.map(|key| self.folded(key.borrow())).collect();
        models.into_iter().collect::<Result<_, _>>().map(Each)
    }

    #[inline]
    fn folded<M: Evolve>(&self, key: &M::Key) -> Result<&'a Folded<M>, Missing> {
        self.asked.borrow_mut().type_names.push(type_name::<M>());
        self.fold(ModelKey::of::<M>(key), || Folded::<M>::new(key.clone()))
    }

    #[inline]
    pub(crate) fn fold<F: Fold>(
        &self,
        key: ModelKey,
        new: impl FnOnce() -> F,
    ) -> Result<&'a F, Missing> {
        let mut asked = self.asked.borrow_mut();
        asked.count += 1;
        if asked.count > Limit::ModelsPerDecision.max() {
            return Err(Missing(()));
        }
        let Some((slot, fold)) = self.cache.ready(&key) else {
            asked.models.wanted.push((key, Box::new(new())));
            return Err(Missing(()));
        };
        asked.models.found.push(slot);
        Ok((fold as &dyn Any).downcast_ref().expect("a key names its model's type"))
    }

    /// Fails if anything that was asked for is missing. A query that is written by hand could have
    /// ignored a [`Missing`], and must not be decided on.
    #[inline]
    pub(crate) fn require_all(&self) -> Result<(), Missing> {
        let asked = self.asked.borrow();
        if asked.models.wanted.is_empty() && asked.count <= Limit::ModelsPerDecision.max() {
            Ok(())
        } else {
            Err(Missing(()))
        }
    }

    /// How many models have been asked for.
    pub(crate) fn count(&self) -> usize {
        self.asked.borrow().count
    }

    /// Records the models' types on a span. Their keys are left out, since they may be personal.
    #[inline]
    pub(crate) fn record_on(&self, span: &tracing::Span) {
        if !span.is_disabled() {
            span.record("models", self.asked.borrow().type_names.iter().unique().join(", "));
        }
    }

    /// Runs users' code on the models that are ready in the cache.
    pub(crate) fn attempt<T>(
        cache: &'a Cache,
        run: impl FnOnce(&Self) -> Result<T, Missing>,
    ) -> Result<Attempt<T>> {
        let models = Self { cache, asked: RefCell::default() };
        let result = guarded(|| Ok(run(&models)))?;
        let asked = models.asked.into_inner();
        Limit::ModelsPerDecision.check(asked.count)?;
        match result {
            Ok(done) => Ok(Attempt::Done(done)),
            Err(_) if asked.models.wanted.is_empty() => {
                Err(Error::Program("a query gave `Missing`, but no model is missing".into()))
            }
            Err(_) => Ok(Attempt::Missing(asked.models)),
        }
    }
}

impl fmt::Debug for Models<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Models").finish_non_exhaustive()
    }
}

impl<'a, M: Model> Each<'a, M> {
    /// The keys with their models.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&'a M::Key, &'a M)> + DoubleEndedIterator {
        self.0.iter().map(|folded| (&folded.key, &folded.model))
    }

    /// The models alone.
    pub fn values(&self) -> impl ExactSizeIterator<Item = &'a M> + DoubleEndedIterator {
        self.iter().map(|(_, model)| model)
    }

    /// The model for a key, if that was among the keys. This searches; to visit all, iterate.
    pub fn get(&self, key: &M::Key) -> Option<&'a M>
    where
        M::Key: PartialEq,
    {
        self.iter().find(|(own, _)| *own == key).map(|(_, model)| model)
    }
}

impl<M: Model<Key: fmt::Debug> + fmt::Debug> fmt::Debug for Each<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// The key of a model without `by`.
#[diagnostic::on_unimplemented(
    message = "the model `{M}` needs a key",
    label = "write `= …` after this, with a `{Self}`"
)]
pub trait NoKey<M>: Sized {
    /// The one value of this key.
    const ONLY: Self;
}

impl<M> NoKey<M> for () {
    const ONLY: Self = ();
}

/// The key for a `#[query]` entry that gives none.
pub fn no_key<M: Model<Key = K>, K: NoKey<M>>() -> K {
    K::ONLY
}
