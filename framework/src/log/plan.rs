//! From a query over today's types to a scan of the index, which lists events as they were stored.
//!
//! The two differ for outdated types: an upcaster can give an old event another name or other tags.
//! So a query is widened to the old events that can turn into a match. A scan may yield more than
//! the query matches, but never less.

use smallvec::smallvec;

use crate::evolution::OutdatedType;
use crate::raw::{Item, Position, Query, Span};
use crate::store::{Clause, Scan, Term, TermFilter, TypeFilter};

/// The outdated types whose events can turn into a type of this item.
pub(super) fn ancestors<'a>(
    outdated: &'a [OutdatedType],
    item: &Item,
) -> impl Iterator<Item = &'a OutdatedType> {
    outdated.iter().filter(|ty| ty.may_match(item))
}

pub(super) fn scan(outdated: &[OutdatedType], query: &Query, span: Span) -> Scan {
    // A sweep hands out events that no clause lists, and the reader upcasts them all. An upcaster
    // that fails must not stop a reader who has no need of it.
    let is_needed = |ty: &OutdatedType| {
        query.items.iter().any(|item| item.tags.is_empty() && ty.may_match(item))
    };
    let everything = Scan { may_sweep: outdated.iter().all(is_needed), ..Scan::everything(span) };
    if query.items.iter().any(|item| item.types.is_empty() && item.tags.is_empty()) {
        return everything;
    }
    let mut clauses = Vec::new();
    for item in &query.items {
        if item.tags.is_empty() {
            add_by_types(outdated, item, &mut clauses);
        } else {
            add_by_tags(outdated, item, &mut clauses);
        }
    }
    Scan { clauses: Some(clauses.into()), ..everything }
}

fn add_by_types(outdated: &[OutdatedType], item: &Item, clauses: &mut Vec<Clause>) {
    for name in item.types.iter() {
        let terms = smallvec![Term::name(name)];
        clauses.push(Clause { terms, type_filter: TypeFilter::default(), span: Span::ALL });
    }
    // An old version that has kept its name is covered by the clauses above.
    for renamed in ancestors(outdated, item).filter(|ty| !item.admits(ty.name)) {
        renamed.by_type(Position::ZERO).join(clauses);
    }
}

fn add_by_tags(outdated: &[OutdatedType], item: &Item, clauses: &mut Vec<Clause>) {
    let tags = || item.tags.iter().map(|tag| tag.as_bytes());
    let type_filter = TypeFilter::named(item.types.iter().map(|name| name.as_str()));
    clauses.push(Clause { terms: tags().map(Term::tag).collect(), type_filter, span: Span::ALL });
    for ty in ancestors(outdated, item) {
        // Up to the backfill's mark, old events are listed under their new tags. Above it, all
        // events of the type are candidates.
        let mark = ty.mark();
        let terms = tags().map(|tag| Term::backfilled(ty.series, tag)).collect();
        clauses.push(Clause { terms, type_filter: TypeFilter::default(), span: Span::up_to(mark) });
        clauses.push(ty.by_type(mark));
    }
}

/// True only if the filter shows that nothing in `span` can match.
pub(super) fn surely_lacks(
    outdated: &[OutdatedType],
    filter: &dyn TermFilter,
    query: &Query,
    span: Span,
) -> bool {
    let lacks = |term| filter.surely_lacks(term, span);
    query.items.iter().all(|item| {
        let lacks_a_tag = item.tags.iter().any(|tag| lacks(Term::tag(tag.as_bytes())));
        // An upcaster could give an old event the tag that it is stored without.
        lacks_a_tag && ancestors(outdated, item).all(|ty| lacks(Term::name(ty.name)))
    })
}
