//! `#[derive(Tag)]`.

use darling::FromAttributes;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Fields, LitStr, Type};

use crate::{Expansion, error, inside, refuse_generics};

#[derive(FromAttributes)]
#[darling(attributes(tag))]
struct Options {
    key: Option<LitStr>,
}

pub fn expand(input: &DeriveInput) -> Expansion {
    refuse_generics(
        input,
        "a tag type has one key, so it cannot be generic; write one type per tag",
    )?;
    let name = &input.ident;
    let key = match Options::from_attributes(&input.attrs)?.key {
        Some(key) if key.value().is_empty() || key.value().contains(':') => {
            return error(key, "a tag's key must not be empty or hold a colon");
        }
        Some(key) => key.value(),
        None => name.unraw().to_string(),
    };
    let fields = match &input.data {
        Data::Struct(data) => &data.fields,
        Data::Enum(_) => &Fields::Unit,
        Data::Union(data) => return error(data.union_token, "write a struct or an enum"),
    };
    // `None` and `Some("null")` would be spelled alike.
    if let [only] = fields.iter().collect::<Vec<_>>()[..]
        && inside(&only.ty, &["Option"]).is_some()
    {
        let advice = format!(
            "a tag always has a value; write `#[tag] field: Option<{name}>` on the event instead"
        );
        return error(&only.ty, &advice);
    }
    if let Some(field) = fields.iter().find(|field| is_hashed(&field.ty)) {
        let advice =
            "equal values would be spelled in different orders; use a `BTreeSet` or a `BTreeMap`";
        return error(&field.ty, advice);
    }
    // Field names stay out of the spelling, so that they can change.
    let value = match fields {
        Fields::Named(_) => {
            let members = fields.members();
            quote!((#(&self.#members),*))
        }
        _ => quote!(self),
    };
    Ok(quote! {
        #[automatically_derived]
        impl ::bailiwick::Tag for #name {
            const KEY: &'static str = #key;

            #[allow(unused_parens)]
            fn value(&self) -> impl ::bailiwick::__private::serde::Serialize {
                #value
            }
        }
    })
}

fn is_hashed(ty: &Type) -> bool {
    inside(ty, &["HashSet", "HashMap"]).is_some()
}
