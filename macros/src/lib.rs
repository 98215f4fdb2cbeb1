//! The derive macros of Bailiwick. Use them through the `bailiwick` crate.

mod event;
mod hygiene;
mod model;
mod query;
mod tag;

use proc_macro::TokenStream;
use syn::DeriveInput;

/// Makes a struct or an enum a tag type.
///
/// The tag's key is the type's name, unless `#[tag(key = "…")]` gives another. Its value is spelled
/// by serde: a string stands as it is, and anything else as JSON, with several fields as an array.
#[proc_macro_derive(Tag, attributes(tag))]
pub fn derive_tag(input: TokenStream) -> TokenStream {
    derive(input, tag::expand)
}

/// Makes a struct an event type, or an enum a set of event types.
///
/// A variant with one unnamed field wraps an event or another set. Any other variant is an event
/// type of its own, with its fields inline. A struct also derives `Serialize` and `Deserialize`; an
/// enum need not.
///
/// | Attribute | On | Meaning |
/// |---|---|---|
/// | `#[event(name = "…")]` | a struct or an inline variant | The stored name. By default its Rust name |
/// | `#[event(version = 2)]` | the same | The stored version. By default 1 |
/// | `#[tag]` | a field | The field is a tag, or an `Option`, `Vec`, array or set of tags |
/// | `#[tag(Type = expression)]` | a struct or an inline variant | Computed tags: one, or anything that iterates over them. The expression sees `self` and, in a variant, its fields |
#[proc_macro_derive(Event, attributes(event, tag, serde))]
pub fn derive_event(input: TokenStream) -> TokenStream {
    derive(input, event::expand)
}

/// Declares what a model folds: `#[model(events = Set, by = Key, last)]`.
///
/// `by` is a tag type or a tuple of them; without it the model folds every event of the set. With
/// `last` it folds only the newest one that has not been retracted.
#[proc_macro_derive(Model, attributes(model))]
pub fn derive_model(input: TokenStream) -> TokenStream {
    derive(input, model::expand)
}

/// Declares the models that a decider depends on: `#[query(name: Model = key, …)]`.
///
/// | Entry | `state.name` is |
/// |---|---|
/// | `name: Model = key` | `&Model`. The key expression sees `self` and the earlier entries |
/// | `name: Model` | `&Model`, for a model without `by` |
/// | `name: Option<Model> = key` | `Option<&Model>`, for a key that is an `Option` |
/// | `name: Each<Model> = keys` | `Each<Model>`, for anything that iterates over keys: none, one or many |
#[proc_macro_derive(Query, attributes(query))]
pub fn derive_query(input: TokenStream) -> TokenStream {
    derive(input, query::expand)
}

type Expansion = darling::Result<proc_macro2::TokenStream>;

fn derive(input: TokenStream, expand: fn(&DeriveInput) -> Expansion) -> TokenStream {
    let expansion =
        syn::parse(input).map_err(darling::Error::from).and_then(|input| expand(&input));
    expansion.unwrap_or_else(darling::Error::write_errors).into()
}

/// An error on the user's own tokens.
fn error<T>(tokens: impl quote::ToTokens, message: &str) -> darling::Result<T> {
    Err(syn::Error::new_spanned(tokens, message).into())
}

fn refuse_generics(input: &DeriveInput, advice: &str) -> darling::Result<()> {
    if input.generics.params.is_empty() { Ok(()) } else { error(&input.generics, advice) }
}

/// `T`, if `ty` is `Wrapper<T>` for one of these wrappers.
fn inside<'a>(ty: &'a syn::Type, wrappers: &[&str]) -> Option<&'a syn::Type> {
    let path = match ty {
        syn::Type::Group(group) => return inside(&group.elem, wrappers),
        syn::Type::Path(path) => &path.path,
        _ => return None,
    };
    let last =
        path.segments.last().filter(|last| wrappers.iter().any(|name| last.ident == name))?;
    let syn::PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    match arguments.args.first()? {
        syn::GenericArgument::Type(inner) => Some(inner),
        _ => None,
    }
}
