//! Deriving inside `macro_rules!`.
//!
//! There, a local variable is visible only to tokens that come from the same place as its name: the
//! macro's body, or its caller. So under `quote_spanned!` with a span of the user's, the derives
//! interpolate their own variables instead of writing them out.

use proc_macro2::{Group, Span, TokenStream, TokenTree};

/// Makes every `self` in a method mean its receiver, also in expressions of the user's.
pub fn with_one_self(method: TokenStream) -> TokenStream {
    // The last one is the user's, if they wrote any. Errors then still point at their own code.
    match last_self(method.clone()) {
        Some(span) => resolve_self_at(method, span),
        None => method,
    }
}

fn last_self(tokens: TokenStream) -> Option<Span> {
    let spans = tokens.into_iter().filter_map(|token| match token {
        TokenTree::Ident(ident) if ident == "self" => Some(ident.span()),
        TokenTree::Group(group) => last_self(group.stream()),
        _ => None,
    });
    spans.last()
}

fn resolve_self_at(tokens: TokenStream, span: Span) -> TokenStream {
    let resolve = |token| match token {
        TokenTree::Ident(mut ident) if ident == "self" => {
            ident.set_span(ident.span().resolved_at(span));
            TokenTree::Ident(ident)
        }
        TokenTree::Group(group) if last_self(group.stream()).is_some() => {
            let mut resolved = Group::new(group.delimiter(), resolve_self_at(group.stream(), span));
            resolved.set_span(group.span());
            TokenTree::Group(resolved)
        }
        other => other,
    };
    tokens.into_iter().map(resolve).collect()
}
