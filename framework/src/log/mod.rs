//! The log as the running code sees it: a store, read through the declared types.

mod routes;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use itertools::Itertools;
use smallvec::smallvec;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(crate) use self::routes::{Route, Routes, UNTAGGED};
use crate::cluster::Node;
use crate::error::{Error, Result};
use crate::event::{EventSet, Schema, Types, canonical};
use crate::evolution::{Catalogue, CatalogueEntry, OutdatedType};
use crate::raw::{Head, Item, Known, Position, Query, Span, Stored};
use crate::store::{Clause, Reader, Scan, Space, Store, Term, TypeFilter};

pub(crate) struct Log {
    pub store: Arc<dyn Store>,
    pub types: Types,
    pub outdated: Vec<OutdatedType>,
    pub node: Node,
    /// Ends the waits of those who outlive the app.
    pub closed: CancellationToken,
    heads: watch::Receiver<Head>,
    /// The revision of the catalogue that the types were last held against.
    checked: AtomicU64,
}

impl Log {
    /// Checks the declared types against what the store holds. If they do not fit, nothing is written.
    pub async fn open(store: Arc<dyn Store>, schema: Schema) -> Result<Self> {
        let mut types = Types::new(schema)?;
        let untyped = Self::untyped(store.clone());
        untyped.refuse_if_importing().await?;
        let checked = store.catalogue_revision().into();
        let mut catalogue = Catalogue::load(&*store).await?;
        catalogue.check(&types)?;
        for entry in catalogue.entries() {
            types.retag(&entry.name, entry.version, entry.retag_until());
        }
        let outdated = OutdatedType::all(&store, &types, &catalogue).await?;
        Ok(Self { types, outdated, checked, ..untyped })
    }

    /// Reads events as they are stored, and checks nothing against the catalogue.
    pub fn untyped(store: Arc<dyn Store>) -> Self {
        let node = Node::new(store.clone());
        let closed = CancellationToken::new();
        let heads = store.watch();
        Self {
            store,
            types: Types::default(),
            outdated: Vec::new(),
            node,
            closed,
            heads,
            checked: u64::MAX.into(),
        }
    }

    pub async fn refuse_if_importing(&self) -> Result<()> {
        let unfinished = "the import of a backup into this store has not finished; run it again";
        self.store
            .get_one(Space::Importing.key())
            .await?
            .map_or(Ok(()), |_| Err(Error::Invalid(unfinished.into())))
    }

    /// The catalogue as it is now, checked.
    pub async fn catalogue(&self) -> Result<Catalogue> {
        let mut catalogue = Catalogue::load(&*self.store).await?;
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
        self.vouch(self.store.head().await?).await
    }

    /// The head as this node last saw it.
    pub async fn seen(&self) -> Result<Position> {
        let head = *self.heads.borrow();
        self.vouch(head).await
    }

    /// Lets a head be read only if the types still fit all that other nodes have catalogued.
    async fn vouch(&self, head: Head) -> Result<Position> {
        let revision = self.store.catalogue_revision();
        if revision > self.checked.load(Ordering::Acquire) {
            Box::pin(self.catalogue()).await?;
            self.checked.fetch_max(revision, Ordering::Release);
        }
        Ok(head.position)
    }

    /// Waits until this node sees a head above `position`.
    pub async fn beyond(&self, position: Position) {
        // The store outlives this, and so does its sender.
        let _ = self.heads.clone().wait_for(|head| head.position > position).await;
    }

    /// Changes when the code would hand other events to a reader of this query and set.
    pub fn fingerprint(&self, query: &Query, set: &EventSet) -> Result<u128> {
        let types = set.types.iter().map(|ty| (ty.label.name, ty.label.version, ty.tag_sources()));
        let ancestors = query.items.iter().flat_map(|item| self.ancestors(item));
        let upcasters = ancestors.map(|outdated| outdated.generation).sorted().collect_vec();
        canonical::digest(&(query.content(), types.sorted().collect_vec(), upcasters))
    }

    /// True only if it is certain, without any waiting, that nothing in a durable span matches.
    pub fn surely_lacks(&self, query: &Query, span: Span) -> bool {
        if span.is_empty() {
            return true;
        }
        let Some(filter) = self.store.as_term_filter() else { return false };
        let lacks = |term| filter.surely_lacks(term, span);
        query.items.iter().all(|item| {
            let lacks_a_tag = item.tags.iter().any(|tag| lacks(Term::tag(tag.as_bytes())));
            // An upcaster could give an old event the tag that it is stored without.
            lacks_a_tag && self.ancestors(item).all(|outdated| lacks(Term::name(outdated.name)))
        })
    }

    /// The stale types whose events can turn into a type of this item.
    fn ancestors(&self, item: &Item) -> impl Iterator<Item = &OutdatedType> {
        self.outdated.iter().filter(|outdated| outdated.may_match(item))
    }

    /// Reads the candidates for `query` in a span that is durable.
    pub fn reader(&self, query: &Query, span: Span) -> Reader {
        Reader::scan(self.store.clone(), self.scan(query, span))
    }

    /// Reads the candidates for a correlation id.
    pub fn conversation(&self, id: &str, span: Span) -> Reader {
        let clause =
            Clause { terms: smallvec![Term::correlation(id)], kinds: TypeFilter::default(), span };
        Reader::scan(
            self.store.clone(),
            Scan { clauses: Some([clause].into()), ..Scan::everything(span) },
        )
    }

    /// At most `limit` candidates, and the position up to which there are no others. That can lie
    /// inside an append.
    pub async fn page(
        &self,
        query: &Query,
        span: Span,
        limit: usize,
    ) -> Result<(Vec<Stored>, Position)> {
        let page = self
            .store
            .read(Scan { limit: limit.min(Scan::PAGE_RECORDS), ..self.scan(query, span) })
            .await?;
        Ok((page.records, page.rest.after.min(span.until)))
    }

    fn scan(&self, query: &Query, span: Span) -> Scan {
        let is_everything =
            query.items.iter().any(|item| item.types.is_empty() && item.tags.is_empty());
        let clauses = (!is_everything).then(|| {
            let mut clauses = Vec::new();
            query.items.iter().for_each(|item| self.widen(item, &mut clauses));
            clauses.into()
        });
        // An upcaster that fails must not stop the readers who have no need of it.
        let is_wanted = |outdated: &OutdatedType| {
            query.items.iter().any(|item| item.tags.is_empty() && outdated.may_match(item))
        };
        Scan { clauses, may_sweep: self.outdated.iter().all(is_wanted), ..Scan::everything(span) }
    }

    /// Asks for the item itself, and for the old events that can turn into a match.
    fn widen(&self, item: &Item, clauses: &mut Vec<Clause>) {
        let tags = || item.tags.iter().map(|tag| tag.as_bytes());
        if item.tags.is_empty() {
            let by_name = |name: &str| Clause {
                terms: smallvec![Term::name(name)],
                kinds: TypeFilter::default(),
                span: Span::ALL,
            };
            clauses.extend(item.types.iter().map(|name| by_name(name)));
        } else {
            let kinds = TypeFilter::named(item.types.iter().map(|name| name.as_str()));
            clauses.push(Clause { terms: tags().map(Term::tag).collect(), kinds, span: Span::ALL });
        }
        for outdated in self.ancestors(item) {
            if item.tags.is_empty() {
                // Under its own name it has been asked for already.
                if !item.admits(outdated.name) {
                    outdated.by_type(Position::ZERO).join(clauses);
                }
                continue;
            }
            let mark = outdated.mark();
            let terms = tags().map(|tag| Term::backfilled(outdated.series, tag)).collect();
            clauses.push(Clause { terms, kinds: TypeFilter::default(), span: Span::up_to(mark) });
            clauses.push(outdated.by_type(mark));
        }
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
        self.vouch(head).await?;
        match known {
            Known::Position(Position::ZERO) => Ok(Position::ZERO),
            Known::Position(position) if position > head.position => Err(Error::Invalid(format!(
                "nothing is known yet at position {position}: the head is {}",
                head.position
            ))),
            Known::Position(position) => self.store.record(position).await?.append_end(),
            Known::Time(time) if time >= head.time => Ok(head.position),
            Known::Time(time) => {
                // Recorded time rises with position: `early` is at or before `time`, `late` after.
                let mut early = 0;
                let mut late = head.position.0;
                while late - early > 1 {
                    let middle = early.midpoint(late);
                    let is_early = self.store.record(Position(middle)).await?.head()?.time <= time;
                    *(if is_early { &mut early } else { &mut late }) = middle;
                }
                Ok(Position(early))
            }
        }
    }
}
