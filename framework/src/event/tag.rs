//! Typed tags, and the keys that are made of them.

use std::any::Any;

use serde::Serialize;
use smallvec::SmallVec;

use super::Event;
use crate::raw::{self, Tags};

/// A type whose values name what an event is about. Derive it.
///
/// The type gives the tag its key, so a field that holds it may have any name.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tag",
    note = "wrap it in a type of your own with `#[derive(Tag)]`, such as `struct CourseId(String);`"
)]
pub trait Tag: Clone + Send + Sync + 'static {
    /// The key of every tag of this type. It holds no colon.
    const KEY: &'static str;

    /// What spells the tag's value: a string stands as it is, and anything else as JSON.
    fn value(&self) -> impl Serialize;
}

impl<T: Tag> From<&T> for raw::Tag {
    fn from(tag: &T) -> Self {
        const { assert!(Self::is_key(T::KEY), "a tag's key must not be empty or hold a colon") };
        let mut json = SmallVec::<[u8; 128]>::new();
        if let Err(error) = serde_json::to_writer(&mut json, &tag.value()) {
            panic!("the tag `{}` cannot be spelled: {error}", T::KEY);
        }
        let json = str::from_utf8(&json).expect("JSON is text");
        match json.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
            None => Self::join(T::KEY, json),
            Some(text) if !text.contains('\\') => Self::join(T::KEY, text),
            Some(_) => {
                let text: String = serde_json::from_str(json).expect("it was just written");
                Self::join(T::KEY, &text)
            }
        }
    }
}

/// Receives an event's tags, with their types.
pub trait TagSink: SealedSink {
    /// Takes one tag.
    fn tag<T: Tag>(&mut self, tag: &T);
}

/// Only this crate can name this trait, and so only it can implement [`TagSink`].
pub trait SealedSink {}

impl SealedSink for Tags {}
impl<T> SealedSink for Only<T> {}

impl TagSink for Tags {
    #[inline]
    fn tag<T: Tag>(&mut self, tag: &T) {
        self.push(tag.into());
    }
}

/// Collects the tags of one type, each once.
struct Only<T>(Vec<T>, Tags);

impl<Wanted: Tag> TagSink for Only<Wanted> {
    fn tag<T: Tag>(&mut self, tag: &T) {
        let Some(tag) = (tag as &dyn Any).downcast_ref::<Wanted>() else { return };
        let spelled = tag.into();
        if !self.1.contains(&spelled) {
            self.0.push(tag.clone());
            self.1.push(spelled);
        }
    }
}

/// Says that an event, or every event of a set, is marked with the tag type `T`.
#[diagnostic::on_unimplemented(
    message = "the event `{Self}` has no `{T}` tag, so a model by `{T}` would never see it",
    label = "`{Self}` lacks this tag",
    note = "mark a field of `{Self}` with `#[tag]`, or compute it with `#[tag({T} = …)]`"
)]
pub trait HasTag<T> {}

/// What narrows a model: `()`, a [`Tag`], or a tuple of up to four tags that must all be present.
///
/// This trait is sealed: derive [`Tag`] instead of implementing it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a key",
    note = "a key is a type with `#[derive(Tag)]`, or a tuple of such types"
)]
pub trait Key: SealedKey + Clone + Send + Sync + 'static {
    #[doc(hidden)]
    fn put_tags(&self, tags: &mut Tags);

    /// Every key of this type that the event's tags make up.
    fn all_in<E: Event>(event: &E) -> Vec<Self>;
}

/// A [`Key`] whose tags are on every event of the set `E`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a key of the events `{E}`",
    note = "a key is a type with `#[derive(Tag)]`, or a tuple of such types"
)]
pub trait KeyOf<E>: Key {}

/// Only this crate can name this trait, and so only it can implement [`Key`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a key",
    note = "a key is a type with `#[derive(Tag)]`, or a tuple of such types"
)]
pub trait SealedKey {}

impl SealedKey for () {}
impl<T: Tag> SealedKey for T {}

impl Key for () {
    fn put_tags(&self, _: &mut Tags) {}

    fn all_in<E: Event>(_: &E) -> Vec<Self> {
        vec![()]
    }
}

impl<E> KeyOf<E> for () {}

impl<T: Tag> Key for T {
    #[inline]
    fn put_tags(&self, tags: &mut Tags) {
        tags.tag(self);
    }

    fn all_in<E: Event>(event: &E) -> Vec<Self> {
        let mut only = Only(Vec::new(), Tags::new());
        event.visit_tags(&mut only);
        only.0
    }
}

impl<T: Tag, E: HasTag<T>> KeyOf<E> for T {}

macro_rules! tuple_key {
    ($first:ident $($rest:ident)*) => {
        impl<$first: Tag, $($rest: Tag),*> SealedKey for ($first, $($rest),*) {}

        #[allow(non_snake_case, unused_parens)]
        impl<$first: Tag, $($rest: Tag),*> Key for ($first, $($rest),*) {
            fn put_tags(&self, tags: &mut Tags) {
                let ($first, $($rest),*) = self;
                tags.tag($first);
                $(tags.tag($rest);)*
            }

            fn all_in<E: Event>(event: &E) -> Vec<Self> {
                let rests = <($($rest),*)>::all_in(event);
                let with_rests = |first: $first| {
                    rests.iter().cloned().map(move |($($rest),*)| (first.clone(), $($rest),*))
                };
                $first::all_in(event).into_iter().flat_map(with_rests).collect()
            }
        }

        impl<E: HasTag<$first> $(+ HasTag<$rest>)*, $first: Tag, $($rest: Tag),*> KeyOf<E>
            for ($first, $($rest),*)
        {
        }
    };
}

tuple_key!(A B);
tuple_key!(A B C);
tuple_key!(A B C D);

/// What `#[tag(T = …)]` may give: one tag, or anything that iterates over tags. `Count` only keeps
/// the two implementations apart.
#[diagnostic::on_unimplemented(message = "`{Self}` is neither a `{T}` nor an iterator over `{T}`")]
pub trait Computed<T, Count> {
    /// Hands the tags to `sink`.
    fn visit(self, sink: &mut impl TagSink);
}

impl<T: Tag> Computed<T, ()> for T {
    fn visit(self, sink: &mut impl TagSink) {
        sink.tag(&self);
    }
}

impl<T: Tag, I: IntoIterator<Item: std::borrow::Borrow<T>>> Computed<T, [(); 0]> for I {
    fn visit(self, sink: &mut impl TagSink) {
        self.into_iter().for_each(|tag| sink.tag::<T>(std::borrow::Borrow::borrow(&tag)));
    }
}
