//! `#[derive(Query)]`.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{DeriveInput, Expr, Ident, Token, Type};

use crate::hygiene::with_one_self;
use crate::{Expansion, error, inside, refuse_generics};

/// `name: Model = key`
struct Entry {
    name: Ident,
    ty: Type,
    key: Option<Expr>,
}

impl Parse for Entry {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let name: Ident = input.parse()?;
        if input.parse::<Token![:]>().is_err() {
            return Err(syn::Error::new(name.span(), "write `name: Model = key`"));
        }
        let ty = input.parse()?;
        let key = input.parse::<Option<Token![=]>>()?.map(|_| input.parse()).transpose()?;
        Ok(Self { name, ty, key: key.map(ungrouped_key) })
    }
}

impl Entry {
    fn model(&self) -> &Type {
        inside(&self.ty, &["Each", "Option"]).unwrap_or(&self.ty)
    }

    /// The entry's type in the state, and the expression that asks for it.
    fn expand(&self) -> darling::Result<(TokenStream, TokenStream)> {
        let ty = &self.ty;
        if let Some(model) = inside(ty, &["Each"]) {
            return self.expand_each(model);
        }
        if let Some(model) = inside(ty, &["Option"]) {
            return self.expand_optional(model);
        }
        let key = match &self.key {
            None => quote_spanned!(ty.span()=> &::bailiwick::__private::no_key::<#ty, _>()),
            // A tuple would move its parts out of `self`.
            Some(Expr::Tuple(tuple)) => {
                let parts = tuple.elems.iter();
                quote_spanned!(tuple.span()=> &(#((#parts).clone(),)*))
            }
            Some(key) => quote_spanned!(key.span()=> &(#key)),
        };
        Ok((quote!(&'state #ty), quote!(__models.get::<#ty>(#key))))
    }

    fn expand_optional(&self, model: &Type) -> darling::Result<(TokenStream, TokenStream)> {
        let Some(key) = &self.key else {
            return error(&self.ty, "an optional model needs an optional key; write `= self.id`");
        };
        let key = quote_spanned!(key.span()=> ::core::option::Option::as_ref(&(#key)));
        let field = quote!(::core::option::Option<&'state #model>);
        Ok((field, quote!(__models.optional::<#model>(#key))))
    }

    fn expand_each(&self, model: &Type) -> darling::Result<(TokenStream, TokenStream)> {
        let ty = &self.ty;
        let keys = match &self.key {
            None => return error(ty, "`Each` needs its keys; write `= self.items.iter().map(…)`"),
            Some(field @ Expr::Field(_)) => quote!(&#field),
            Some(keys) => quote!(#keys),
        };
        // By the user's own path, so that their import of `Each` counts as used.
        let each = ty.to_token_stream().into_iter().flat_map(ungrouped);
        let each = each.take_while(|token| token.to_string() != "<");
        Ok((quote!(#(#each)*<'state, #model>), quote!(__models.each::<#model>(#keys))))
    }
}

/// A type that has passed through `macro_rules!` is wrapped in a group.
fn ungrouped(token: TokenTree) -> TokenStream {
    if let TokenTree::Group(group) = &token { group.stream() } else { token.into() }
}

/// The same goes for an expression.
fn ungrouped_key(key: Expr) -> Expr {
    if let Expr::Group(group) = key { ungrouped_key(*group.expr) } else { key }
}

/// Whether `name` stands in these tokens other than as a field or a method.
fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    let mut dots = 0;
    tokens.into_iter().any(|token| {
        let is_member = dots == 1;
        dots =
            if matches!(&token, TokenTree::Punct(p) if p.as_char() == '.') { dots + 1 } else { 0 };
        match token {
            TokenTree::Ident(ident) => ident == *name && !is_member,
            TokenTree::Group(group) => mentions(group.stream(), name),
            _ => false,
        }
    })
}

pub fn expand(input: &DeriveInput) -> Expansion {
    refuse_generics(input, "the derive takes no generics; implement `Query` by hand")?;
    let mut entries = Vec::<Entry>::new();
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("query")) {
        entries
            .extend(attribute.parse_args_with(Punctuated::<Entry, Token![,]>::parse_terminated)?);
    }
    let name = &input.ident;
    if !input.attrs.iter().any(|attribute| attribute.path().is_ident("query")) {
        return error(
            name,
            "add `#[query(name: Model = key)]`, or `#[query()]` if the decision depends on nothing",
        );
    }

    // A missing model ends the attempt only where a key needs it, so that the rest load together.
    let mut fields = Vec::new();
    let mut steps = Vec::new();
    let mut pending = Vec::<&Ident>::new();
    for (index, entry) in entries.iter().enumerate() {
        let field = &entry.name;
        if entries[..index].iter().any(|earlier| earlier.name == *field) {
            return error(field, "this name is taken; give each model its own");
        }
        let needed =
            pending.extract_if(.., |earlier| mentions(entry.key.to_token_stream(), earlier));
        steps.extend(needed.map(|earlier| quote!(let #earlier = #earlier?;)));
        let (ty, ask) = entry.expand()?;
        fields.push(quote!(pub #field: #ty));
        steps.push(quote!(let #field = #ask;));
        pending.push(field);
    }
    let names = entries.iter().map(|entry| &entry.name);
    // The key expressions and model types are in its scope, so it must hide none of their names.
    let state = format_ident!("__{}State", name);
    let ask = with_one_self(quote! {
        fn state<'state>(
            &self,
            __models: &::bailiwick::Models<'state>,
        ) -> ::core::result::Result<#state<'state>, ::bailiwick::Missing> {
            #(#steps)*
            #(let #pending = #pending?;)*
            ::core::result::Result::Ok(#state {
                #(#names,)*
                __lifetime: ::core::marker::PhantomData,
            })
        }
    });
    let models = entries.iter().map(Entry::model);
    Ok(quote! {
        #[allow(private_interfaces, missing_docs, missing_debug_implementations, dead_code)]
        const _: () = {
            pub struct #state<'state> {
                #(#fields,)*
                __lifetime: ::core::marker::PhantomData<&'state ()>,
            }

            #[automatically_derived]
            #[allow(unused_parens, clippy::clone_on_copy, clippy::needless_borrow)]
            impl ::bailiwick::Query for #name {
                type State<'state> = #state<'state>;

                #ask

                fn require_models(__schema: ::bailiwick::Schema) -> ::bailiwick::Schema {
                    __schema #(.model::<#models>())*
                }
            }
        };
    })
}
