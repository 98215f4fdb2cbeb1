//! `#[derive(Event)]`.

mod declared;

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, Data, DataEnum, DeriveInput, Fields, Type, Variant};

use self::declared::{Declared, named};
use crate::hygiene::with_one_self;
use crate::{Expansion, error, refuse_generics};

/// What a struct, or one variant, adds to each method of the trait.
struct Member {
    pattern: TokenStream,
    types: TokenStream,
    label: TokenStream,
    visit_tags: TokenStream,
    write: TokenStream,
    read: TokenStream,
    /// A match arm, for a variant that wraps.
    unwrap: TokenStream,
    /// The type that says which tags the member has, and the items that go with it.
    tagged: TokenStream,
    items: TokenStream,
}

pub fn expand(input: &DeriveInput) -> Expansion {
    refuse_generics(
        input,
        "an event has one stored shape, so it cannot be generic; write a concrete type",
    )?;
    let name = &input.ident;
    let (members, set) = match &input.data {
        Data::Struct(data) => (vec![of_struct(input, &data.fields)?], None),
        Data::Enum(data) => of_enum(input, data).map(|(members, set)| (members, Some(set)))?,
        Data::Union(data) => return error(data.union_token, "write a struct or an enum"),
    };
    let all = |part: fn(&Member) -> &TokenStream| members.iter().map(part).collect::<Vec<_>>();
    let pattern = all(|m| &m.pattern);
    let types = all(|m| &m.types);
    let label = all(|m| &m.label);
    let visit_tags = all(|m| &m.visit_tags);
    let write = all(|m| &m.write);
    let read = all(|m| &m.read);
    let unwrap = all(|m| &m.unwrap);
    let items = all(|m| &m.items);
    let visit_tags = with_one_self(quote! {
        fn visit_tags(&self, __sink: &mut impl __private::TagSink) {
            match self { #(#pattern => { #visit_tags })* }
        }
    });
    Ok(quote! {
        #[allow(unused_variables, unreachable_patterns, private_bounds, missing_docs, non_camel_case_types, dead_code)]
        const _: () = {
            use ::bailiwick::__private;
            use ::core::option::Option::{None, Some};

            #(#items)*
            #set

            #[automatically_derived]
            impl ::bailiwick::Event for #name {
                fn types(__out: &mut ::std::vec::Vec<__private::EventType>) {
                    #(#types)*
                }

                #[inline]
                fn label(&self) -> __private::Label {
                    match self { #(#pattern => #label,)* }
                }

                #visit_tags

                fn write<__S: __private::serde::Serializer>(
                    &self,
                    __serializer: __S,
                ) -> ::core::result::Result<__S::Ok, __S::Error> {
                    match self { #(#pattern => #write,)* }
                }

                #[inline]
                fn read(
                    __source: &mut __private::Source<'_>,
                ) -> ::core::option::Option<::core::result::Result<Self, __private::Mismatch>> {
                    #(if let Some(__read) = #read { return Some(__read); })*
                    None
                }

                #[inline]
                fn into_leaf(
                    self,
                    __sink: __private::LeafSink<'_>,
                ) -> ::core::result::Result<(), ::bailiwick::Error> {
                    match self {
                        #(#unwrap)*
                        __leaf => __sink(&mut Some(__leaf)),
                    }
                }
            }
        };
    })
}

impl Member {
    /// A member that declares an event type itself.
    fn declaring(declared: &Declared, tagged: TokenStream) -> Self {
        let label = declared.label();
        Self {
            pattern: quote!(_),
            types: declared.event_type(),
            label: quote!(__private::Label::of::<Self>(#label)),
            visit_tags: declared.visit_tags(),
            write: TokenStream::new(),
            read: TokenStream::new(),
            unwrap: TokenStream::new(),
            items: declared.has_tags(&tagged),
            tagged,
        }
    }
}

fn of_struct(input: &DeriveInput, fields: &Fields) -> darling::Result<Member> {
    let name = &input.ident;
    let declared = Declared::parse(name, &input.attrs, fields, |member| quote!(&self.#member))?;
    let label = declared.label();
    let serialize = quote!(__private::serde::Serialize);
    // See `hygiene` for why these are interpolated.
    let arguments = quote!(self, __serializer);
    let source = quote!(__source);
    Ok(Member {
        write: quote_spanned!(name.span()=> <#name as #serialize>::serialize(#arguments)),
        read: quote_spanned!(name.span()=> #source.read::<#name, Self>(#label, |__event| __event)),
        ..Member::declaring(&declared, quote!(#name))
    })
}

fn refuse_options(attributes: &[Attribute], advice: &str) -> darling::Result<()> {
    named(attributes, "event")
        .chain(named(attributes, "tag"))
        .try_for_each(|misplaced| error(misplaced, advice))
}

fn of_enum(input: &DeriveInput, data: &DataEnum) -> darling::Result<(Vec<Member>, TokenStream)> {
    let name = &input.ident;
    refuse_options(
        &input.attrs,
        "an enum is a set of events and is not stored itself; put this on a variant",
    )?;
    if data.variants.is_empty() {
        return error(name, "an event set needs at least one variant");
    }
    let mut members = Vec::new();
    let mut seen = Vec::new();
    let mut markers = Vec::new();
    for variant in &data.variants {
        let member = match &variant.fields {
            Fields::Unnamed(fields) if fields.unnamed.len() == 1 => {
                let advice = "this variant wraps an event; put this on that event's own type";
                refuse_options(&variant.attrs, advice)?;
                refuse_options(&fields.unnamed[0].attrs, advice)?;
                wrapping(variant, &fields.unnamed[0].ty)
            }
            Fields::Unnamed(fields) => {
                return error(
                    fields,
                    "name these fields, as in `Variant { a: A, b: B }`, or wrap one event",
                );
            }
            _ => {
                markers.push(&variant.ident);
                inline(variant)?
            }
        };
        let identity = member.label.to_string();
        if seen.contains(&identity) {
            return error(
                &variant.ident,
                "an earlier variant is the same event, so this one could never be read; remove or rename it",
            );
        }
        seen.push(identity);
        members.push(member);
    }
    let tagged = members.iter().map(|member| &member.tagged);
    let set = quote! {
        // These stand for the inline variants in "has no such tag" errors.
        mod __variant { #(pub struct #markers;)* }

        #[automatically_derived]
        impl<__Tag> __private::HasTag<__Tag> for #name where #(#tagged: __private::HasTag<__Tag>,)* {}
    };
    Ok((members, set))
}

fn wrapping(variant: &Variant, ty: &Type) -> Member {
    let name = &variant.ident;
    let event = quote_spanned!(ty.span()=> <#ty as ::bailiwick::Event>);
    Member {
        pattern: quote!(Self::#name(__event)),
        types: quote!(#event::types(__out);),
        label: quote!(#event::label(__event)),
        visit_tags: quote!(#event::visit_tags(__event, __sink);),
        write: quote!(#event::write(__event, __serializer)),
        read: quote!(#event::read(__source).map(|__read| __read.map(Self::#name))),
        unwrap: quote!(Self::#name(__event) => #event::into_leaf(__event, __sink),),
        tagged: quote!(#ty),
        items: TokenStream::new(),
    }
}

/// An inline variant is stored exactly as a struct with the same fields would be.
fn inline(variant: &Variant) -> darling::Result<Member> {
    let name = &variant.ident;
    let fields = &variant.fields;
    let declared = Declared::parse(name, &variant.attrs, fields, |member| quote!(#member))?;
    let member = Member::declaring(&declared, quote!(__variant::#name));
    let label = declared.label();
    let has_tags = &member.items;
    let borrowed = format_ident!("__Write{}", name);
    let owned = format_ident!("__Read{}", name);
    let names: Vec<_> = fields.members().collect();
    let definition = |reference: TokenStream| {
        let fields = fields.iter().map(|field| {
            let options = named(&field.attrs, "serde");
            let name = &field.ident;
            let ty = &field.ty;
            quote!(#(#options)* #name: #reference #ty)
        });
        if names.is_empty() { quote!(;) } else { quote!({ #(#fields,)* }) }
    };
    let lifetime = (!names.is_empty()).then(|| quote!(<'event>));
    let borrowed_fields = definition(quote!(&'event));
    let owned_fields = definition(quote!());
    Ok(Member {
        pattern: quote!(Self::#name { #(#names),* }),
        write: quote!(__private::serde::Serialize::serialize(&#borrowed { #(#names),* }, __serializer)),
        read: quote!(__source.read(#label, |#owned { #(#names),* }| Self::#name { #(#names),* })),
        items: quote! {
            #has_tags

            #[derive(__private::serde::Serialize)]
            #[serde(crate = "::bailiwick::__private::serde")]
            struct #borrowed #lifetime #borrowed_fields

            #[derive(__private::serde::Deserialize)]
            #[serde(crate = "::bailiwick::__private::serde")]
            struct #owned #owned_fields
        },
        ..member
    })
}
