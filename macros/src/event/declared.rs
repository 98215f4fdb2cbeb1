//! One event type as the user declares it: a struct, or an inline variant.

use darling::FromAttributes;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Attribute, Expr, Field, Fields, Ident, LitInt, LitStr, Member, Meta, Token, Type};

use crate::{error, inside};

#[derive(FromAttributes)]
#[darling(attributes(event))]
struct Options {
    name: Option<LitStr>,
    version: Option<LitInt>,
}

/// A field or an expression that gives tags.
struct TagSource {
    ty: Type,
    code: String,
    /// Statements that hand the tags to `__sink`.
    visit: TokenStream,
}

pub struct Declared {
    name: String,
    version: u32,
    tags: Vec<TagSource>,
}

pub fn named<'a>(
    attributes: &'a [Attribute],
    name: &'a str,
) -> impl Iterator<Item = &'a Attribute> {
    attributes.iter().filter(move |attribute| attribute.path().is_ident(name))
}

impl Declared {
    /// `access` gives a reference to a field.
    pub fn parse(
        ident: &Ident,
        attributes: &[Attribute],
        fields: &Fields,
        access: impl Fn(&Member) -> TokenStream,
    ) -> darling::Result<Self> {
        let options = Options::from_attributes(attributes)?;
        let name = match options.name {
            Some(name) if name.value().is_empty() => {
                return error(name, "an event's name must not be empty");
            }
            Some(name) => name.value(),
            None => ident.unraw().to_string(),
        };
        let version = match options.version {
            Some(version) if version.base10_parse::<u32>()? == 0 => {
                return error(version, "versions start at 1");
            }
            Some(version) => version.base10_parse()?,
            None => 1,
        };
        let mut tags = Vec::new();
        for (field, member) in fields.iter().zip(fields.members()) {
            check_field(field)?;
            if named(&field.attrs, "tag").next().is_some() {
                let (ty, visit) = visit_field(&field.ty, access(&member));
                tags.push(TagSource { ty, code: member.to_token_stream().to_string(), visit });
            }
        }
        for attribute in named(attributes, "tag") {
            tags.push(computed(attribute)?);
        }
        Ok(Self { name, version, tags })
    }

    /// The name and the version, as two arguments.
    pub fn label(&self) -> TokenStream {
        let Self { name, version, .. } = self;
        quote!(#name, #version)
    }

    pub fn event_type(&self) -> TokenStream {
        let label = self.label();
        let sources =
            self.tags.iter().map(|TagSource { ty, code, .. }| quote!(.tagged::<#ty>(#code)));
        quote!(__out.push(__private::EventType::of::<Self>(#label) #(#sources)*);)
    }

    pub fn visit_tags(&self) -> TokenStream {
        self.tags.iter().map(|source| source.visit.clone()).collect()
    }

    /// Says of `subject` which tag types the event has.
    pub fn has_tags(&self, subject: &TokenStream) -> TokenStream {
        let mut seen = std::collections::HashSet::new();
        let types = self.tags.iter().map(|source| &source.ty);
        let types = types.filter(|ty| seen.insert(ty.to_token_stream().to_string()));
        quote!(#(#[automatically_derived] impl __private::HasTag<#types> for #subject {})*)
    }
}

fn check_field(field: &Field) -> darling::Result<()> {
    if let Some(attribute) = named(&field.attrs, "event").next() {
        return error(attribute, "`#[event]` belongs on the struct or the variant, not on a field");
    }
    if let Some(attribute) = named(&field.attrs, "tag").find(|a| !matches!(a.meta, Meta::Path(_))) {
        return error(
            attribute,
            "on a field write `#[tag]` alone; `#[tag(Type = expression)]` goes on the event, and `#[tag(key = \"…\")]` on the tag type",
        );
    }
    let options = named(&field.attrs, "serde").filter_map(|serde| {
        serde.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated).ok()
    });
    for option in options.flatten() {
        let unreadable =
            ["flatten", "skip_serializing_if", "skip_serializing", "skip_deserializing"];
        if unreadable.iter().any(|name| option.path().is_ident(name)) {
            return error(
                option,
                "an event with this option could not be read back from its bytes; remove it",
            );
        }
    }
    Ok(())
}

/// The tag type inside a field's collections, and the code that reaches each tag from `value`.
fn visit_field(ty: &Type, value: TokenStream) -> (Type, TokenStream) {
    let item = match ty {
        Type::Group(group) => return visit_field(&group.elem, value),
        Type::Array(array) => Some(&*array.elem),
        _ => inside(ty, &["Option", "Vec", "VecDeque", "BTreeSet", "HashSet"]),
    };
    let Some(item) = item else {
        return (ty.clone(), quote!(__private::TagSink::tag::<#ty>(__sink, #value);));
    };
    let (ty, visit) = visit_field(item, quote!(__item));
    (ty, quote!(for __item in (#value).iter() { #visit }))
}

fn computed(attribute: &Attribute) -> darling::Result<TagSource> {
    let parsed = attribute.parse_args_with(|input: ParseStream<'_>| {
        Ok((input.parse::<Type>()?, input.parse::<Token![=]>()?, input.parse::<Expr>()?))
    });
    let Ok((ty, _, expression)) = parsed else {
        return error(
            attribute,
            "here write `#[tag(Type = expression)]`; a plain `#[tag]` goes on a field",
        );
    };
    let code = expression.to_token_stream().to_string().split_whitespace().collect();
    // See `hygiene` for why this is interpolated.
    let sink = quote!(__sink);
    let visit = quote_spanned! {expression.span()=>
        __private::Computed::<#ty, _>::visit(#expression, #sink);
    };
    Ok(TagSource { ty, code, visit })
}
