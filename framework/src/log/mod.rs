//! The log as the running code sees it: a store, read through the declared types.
//!
//! Deciders, projections and subscriptions all read through [`Log`]. It keeps one invariant for
//! them: it gives out a head only after the running types have been checked against the catalogue
//! as of that head. So nobody reads past an event that a newer release on another node has written,
//! and that this one would misread.

mod current_json;
mod plan;
mod routes;
mod trace_links;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use itertools::Itertools;
use jiff::Timestamp;
use smallvec::smallvec;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(crate) use self::current_json::{JsonConverter, JsonEvent};
pub(crate) use self::routes::{Route, Routes, UNTAGGED};
pub(crate) use self::trace_links::CauseSpans;
use self::trace_links::TraceLinks;
use crate::cluster::Node;
use crate::error::{Error, Result};
use crate::event::{EventSet, Schema, Types, canonical};
use crate::evolution::{Catalogue, CatalogueEntry, OutdatedType};
use crate::raw::{Head, Known, Position, Query, Span};
use crate::store::{Clause, Reader, Scan, Space, Store, Term, TypeFilter};

/// A store with the running code's types. All actors of an app share one.
pub(crate) struct Log {
    pub store: Arc<dyn Store>,
    pub types: Arc<Types>,
    /// The types whose stored events need converting before they can be matched.
    pub outdated: Vec<OutdatedType>,
    pub node: Node,
    pub trace_links: TraceLinks,
    /// Cancelled when the app closes. Streams and consumers can outlive it, and must stop waiting.
    pub closed: CancellationToken,
    heads: watch::Receiver<Head>,
    /// The revision of the catalogue that the types were last held against.
    checked_revision: AtomicU64,
}

impl Log {
    /// Checks the declared types against what the store holds. If they do not fit, nothing is written.
    pub async fn open(store: Arc<dyn Store>, schema: Schema) -> Result<Self> {
        let mut types = Types::new(schema)?;
        let untyped = Self::untyped(store.clone());
        untyped.refuse_if_importing().await?;
        let checked_revision = store.catalogue_revision().into();
        let mut catalogue = Catalogue::load(&*store).await?;
        catalogue.check(&types)?;
        for entry in catalogue.entries() {
            types.retag(&entry.name, entry.version, entry.retag_until());
        }
        let types = Arc::new(types);
        let outdated = OutdatedType::all(&store, &types, &catalogue).await?;
        Ok(Self { types, outdated, checked_revision, ..untyped })
    }

    /// Reads events as they are stored, and checks nothing against the catalogue.
    pub fn untyped(store: Arc<dyn Store>) -> Self {
        let node = Node::new(store.clone());
        let closed = CancellationToken::new();
        let heads = store.watch();
        Self {
            store,
            types: Arc::default(),
            outdated: Vec::new(),
            node,
            trace_links: TraceLinks::default(),
            closed,
            heads,
            checked_revision: u64::MAX.into(),
        }
    }

    pub async fn refuse_if_importing(&self) -> Result<()> {
        if self.store.get_one(Space::Importing.key()).await?.is_some() {
            let message = "the import of a backup into this store has not finished; run it again";
            return Err(Error::Invalid(message.into()));
        }
        Ok(())
    }

    /// Loads the catalogue, and checks the running types against it.
    pub async fn catalogue(&self) -> Result<Catalogue> {
        self.checked(Catalogue::load(&*self.store).await?)
    }

    /// Checks the running types against a catalogue.
    pub fn checked(&self, mut catalogue: Catalogue) -> Result<Catalogue> {
        catalogue.check(&self.types)?;
        let is_overlooked = |entry: &&mut CatalogueEntry| {
            let declared = self.types.get(&entry.name, entry.version);
            declared.is_some_and(|declared| entry.retag_until() > declared.outdated_until())
        };
        match catalogue.entries().into_iter().find(is_overlooked) {
            None => Ok(catalogue),
            Some(entry) => Err(Error::Schema(format!(
                "another node writes `{}` with other tags than this one; stop the older release, \
                 and open the store again",
                entry.name
            ))),
        }
    }

    /// The head, with every append that any node has acknowledged.
    pub async fn head(&self) -> Result<Position> {
        self.checked_position(self.store.head().await?).await
    }

    /// The head as this node last saw it.
    pub async fn seen(&self) -> Result<Position> {
        let head = *self.heads.borrow();
        self.checked_position(head).await
    }

    /// A head's position, provided that the types still fit all that other nodes have catalogued.
    async fn checked_position(&self, head: Head) -> Result<Position> {
        let revision = self.store.catalogue_revision();
        if revision > self.checked_revision.load(Ordering::Acquire) {
            Box::pin(self.catalogue()).await?;
            self.checked_revision.fetch_max(revision, Ordering::Release);
        }
        Ok(head.position)
    }

    /// Waits until this node sees a head above `position`.
    pub async fn beyond(&self, position: Position) {
        // This fails only without a sender, and the store that `self` holds has one.
        let _ = self.heads.clone().wait_for(|head| head.position > position).await;
    }

    /// A digest that changes when the code would hand other events to a reader of this query and set.
    pub fn fingerprint(&self, query: &Query, set: &EventSet) -> Result<u128> {
        let types = set.types.iter().map(|ty| (ty.label.name, ty.label.version, ty.tag_sources()));
        let ancestors = query.items.iter().flat_map(|item| plan::ancestors(&self.outdated, item));
        let upcasters = ancestors.map(|outdated| outdated.generation).sorted().collect_vec();
        canonical::digest(&(query.content(), types.sorted().collect_vec(), upcasters))
    }

    /// Whether any events that match this query are made by an upcaster or get new tags.
    pub fn converts(&self, query: &Query) -> bool {
        query.items.iter().any(|item| plan::ancestors(&self.outdated, item).next().is_some())
    }

    /// True only if it is certain, without any waiting, that nothing in a durable span matches.
    pub fn surely_lacks(&self, query: &Query, span: Span) -> bool {
        let lacks = |filter| plan::surely_lacks(&self.outdated, filter, query, span);
        span.is_empty() || self.store.as_term_filter().is_some_and(lacks)
    }

    /// Reads the candidates for `query` in a span that is durable.
    pub fn reader(&self, query: &Query, span: Span) -> Reader {
        Reader::scan(self.store.clone(), self.scan(query, span))
    }

    /// Reads the candidates for a correlation id.
    pub fn conversation(&self, id: &str, span: Span) -> Reader {
        let clause = Clause {
            terms: smallvec![Term::correlation(id)],
            type_filter: TypeFilter::default(),
            span,
        };
        Reader::scan(
            self.store.clone(),
            Scan { clauses: Some([clause].into()), ..Scan::everything(span) },
        )
    }

    fn scan(&self, query: &Query, span: Span) -> Scan {
        plan::scan(&self.outdated, query, span)
    }

    /// The event at a position as it is stored, in JSON.
    pub async fn json(&self, position: Position) -> Result<serde_json::Value> {
        if self.resolve(Known::Position(position)).await? == Position::ZERO {
            return Err(Error::Invalid("positions start at 1".into()));
        }
        let catalogue = Catalogue::load(&*self.store).await?;
        catalogue.json(&self.store.record(position).await?)
    }

    /// The last position of a state of knowledge.
    pub async fn resolve(&self, known: Known) -> Result<Position> {
        let head = self.store.head().await?;
        self.checked_position(head).await?;
        match known {
            Known::Position(Position::ZERO) => Ok(Position::ZERO),
            Known::Position(position) if position > head.position => Err(Error::Invalid(format!(
                "nothing is known yet at position {position}: the head is {}",
                head.position
            ))),
            Known::Position(position) => self.store.record(position).await?.append_end(),
            Known::Time(time) if time >= head.time => Ok(head.position),
            Known::Time(time) => self.last_recorded_by(time, head.position).await,
        }
    }

    /// A binary search, since recorded time rises with position. `late` was recorded after `time`.
    async fn last_recorded_by(&self, time: Timestamp, mut late: Position) -> Result<Position> {
        let mut early = Position::ZERO;
        while late > early.next() {
            let middle = Position(early.0.midpoint(late.0));
            if self.store.record(middle).await?.head()?.time <= time {
                early = middle;
            } else {
                late = middle;
            }
        }
        Ok(early)
    }
}
