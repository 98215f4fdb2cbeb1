//! `#[derive(Model)]`.

use quote::quote;
use syn::{DeriveInput, Type, parse_quote};

use crate::{Expansion, error};

const USAGE: &str =
    "write `#[model(events = YourEvents, by = YourTag)]`; `by` and `last` are optional";

pub fn expand(input: &DeriveInput) -> Expansion {
    let mut events = None::<Type>;
    let mut by = None::<Type>;
    let mut last = false;
    // The values are types, which darling cannot parse without quotes.
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("model")) {
        attribute.parse_nested_meta(|option| {
            let slot = match option.path.get_ident().map(ToString::to_string).as_deref() {
                Some("events") => &mut events,
                Some("by") => &mut by,
                Some("last") => {
                    last = true;
                    return Ok(());
                }
                _ => return Err(option.error(format!("unknown option; {USAGE}"))),
            };
            match slot.replace(option.value()?.parse()?) {
                None => Ok(()),
                Some(_) => Err(option.error("given twice; for several tags write `by = (A, B)`, and for several events an enum")),
            }
        })?;
    }
    let name = &input.ident;
    let Some(events) = events else {
        return error(name, &format!("a model needs its events; {USAGE}"));
    };
    let key = by.unwrap_or_else(|| parse_quote!(()));
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::bailiwick::Model for #name #arguments #bounds {
            type Event = #events;
            type Key = #key;
            const LAST: bool = #last;
        }
    })
}
