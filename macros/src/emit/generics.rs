//! Generic parameters in a form that generated items can extend and restrict.

use std::collections::HashSet;

use proc_macro2::{Group, Ident, Spacing, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{GenericParam, Lifetime, WherePredicate};

/// A parameter list. Every bound is a predicate of its own, so that a subset can drop it.
#[derive(Clone, Default)]
pub struct Generics {
    /// Lifetimes first.
    params: Vec<Parameter>,
    predicates: Vec<Predicate>,
}

#[derive(Clone)]
struct Parameter {
    /// Such as `'a`, `T` or `N`.
    name: TokenStream,
    /// Such as `const N: usize`.
    declaration: TokenStream,
    default: Option<TokenStream>,
}

#[derive(Clone)]
struct Predicate {
    subject: TokenStream,
    bound: TokenStream,
}

impl Generics {
    /// `owner` replaces `Self` in the bounds.
    pub fn new(syntax: &syn::Generics, owner: &impl ToTokens) -> Self {
        let mut generics = Self::default();
        let owner = owner.to_token_stream();
        let mut add_bounds = |subject: TokenStream, bounds: Vec<TokenStream>| {
            let predicates = bounds.into_iter().map(|bound| Predicate {
                subject: replace_self(subject.clone(), &owner),
                bound: replace_self(bound, &owner),
            });
            generics.predicates.extend(predicates);
        };
        for param in &syntax.params {
            let (name, declaration, default) = match param {
                GenericParam::Lifetime(param) => {
                    let name = param.lifetime.to_token_stream();
                    add_bounds(name.clone(), list_tokens(&param.bounds));
                    (name.clone(), name, None)
                }
                GenericParam::Type(param) => {
                    let name = param.ident.to_token_stream();
                    add_bounds(name.clone(), list_tokens(&param.bounds));
                    let default = param.default.as_ref().map(|(_, ty)| quote!(#ty));
                    (name.clone(), name, default)
                }
                GenericParam::Const(param) => {
                    let (name, ty) = (&param.ident, &param.ty);
                    let default = param.default.as_ref().map(|(_, value)| quote!(#value));
                    (quote!(#name), quote!(const #name: #ty), default)
                }
            };
            generics.params.push(Parameter {
                name,
                declaration,
                default,
            });
        }
        for predicate in syntax.where_clause.iter().flat_map(|all| &all.predicates) {
            match predicate {
                WherePredicate::Lifetime(predicate) => add_bounds(
                    predicate.lifetime.to_token_stream(),
                    list_tokens(&predicate.bounds),
                ),
                WherePredicate::Type(predicate) => {
                    let (binder, ty) = (&predicate.lifetimes, &predicate.bounded_ty);
                    add_bounds(quote!(#binder #ty), list_tokens(&predicate.bounds));
                }
                _ => {}
            }
        }
        generics
    }

    pub fn is_empty(&self) -> bool {
        self.params.is_empty()
    }

    /// `<'a, T, const N: usize, extra>`, or nothing.
    pub fn declare(&self, extra: TokenStream) -> TokenStream {
        enclose(self.params.iter().map(|param| &param.declaration), extra)
    }

    /// [`declare`](Self::declare) for the definition of a type, which has the defaults.
    pub fn declare_with_defaults(&self) -> TokenStream {
        let params = self.params.iter().map(|param| {
            let (declaration, default) = (&param.declaration, param.default.iter());
            quote!(#declaration #(= #default)*)
        });
        enclose(params, quote!())
    }

    /// `<'a, T, N, extra>`, or nothing.
    pub fn apply(&self, extra: TokenStream) -> TokenStream {
        enclose(self.params.iter().map(|param| &param.name), extra)
    }

    /// `where T: Bound,`, which more predicates may follow.
    pub fn where_clause(&self) -> TokenStream {
        let subjects = self.predicates.iter().map(|predicate| &predicate.subject);
        let bounds = self.predicates.iter().map(|predicate| &predicate.bound);
        quote!(where #(#subjects: #bounds,)*)
    }

    /// These parameters after `lifetime`.
    pub fn with_lifetime(mut self, lifetime: &Lifetime) -> Self {
        self.params.insert(0, Parameter::new(lifetime));
        self
    }

    /// These parameters and the type parameter `name`.
    pub fn with_type(mut self, name: &Ident, bound: TokenStream) -> Self {
        self.params.push(Parameter::new(name));
        let subject = name.to_token_stream();
        self.predicates.push(Predicate { subject, bound });
        self
    }

    /// Whether `tokens` mention any of the parameters.
    pub fn is_mentioned_in(&self, tokens: &TokenStream) -> bool {
        self.mentions_any(tokens, |_| true)
    }

    /// The parameters that the field types `types` mention, with the bounds that need no other.
    pub fn restrict_to(&self, types: &TokenStream) -> Self {
        self.restrict(types, false)
    }

    /// [`restrict_to`](Self::restrict_to), with all those bounds if `keeps_bounds`.
    pub fn restrict(&self, types: &TokenStream, keeps_bounds: bool) -> Self {
        if self.is_empty() {
            return Self::default();
        }
        let mut names = list_names(types);
        // `S::Error` also depends on each parameter in `S: Service<Request>`.
        for predicate in &self.predicates {
            if names.contains(&format!("{}::", predicate.subject)) {
                names.extend(list_names(&predicate.bound));
            }
        }
        let is_dropped = |param: &Parameter| !names.contains(&param.name.to_string());
        let mut params = self.params.clone();
        params.retain(|param| !is_dropped(param));
        // Only trailing parameters may have defaults.
        let mut may_have_default = true;
        for param in params.iter_mut().rev() {
            let is_usable = |default: &TokenStream| !self.mentions_any(default, is_dropped);
            may_have_default &= param.default.as_ref().is_some_and(is_usable);
            param.default.take_if(|_| !may_have_default);
        }
        // A type with no path, such as `&'a mut T`, needs no bound. Omitting it matters inside the
        // module of states, which cannot name a trait that is local to a function.
        let needs_bounds = keeps_bounds || types.to_string().contains(['<', ':']);
        let predicates = self
            .predicates
            .iter()
            .filter(|Predicate { subject, bound }| {
                let tokens = quote!(#subject: #bound);
                (needs_bounds || bound.to_string().starts_with('?'))
                    && self.is_mentioned_in(&tokens)
                    && !self.mentions_any(&tokens, is_dropped)
            });
        Self {
            params,
            predicates: predicates.cloned().collect(),
        }
    }

    /// `ty` with `lifetime` for each lifetime that is elided, or that a function declares.
    pub fn replace_free_lifetimes(&self, ty: TokenStream, lifetime: &Lifetime) -> TokenStream {
        let (mut output, mut tokens) = (TokenStream::new(), ty.into_iter().peekable());
        // `fn(&T) -> &U` and `for<'x>` bind their own lifetimes.
        let mut is_bound = false;
        while let Some(token) = tokens.next() {
            match &token {
                TokenTree::Ident(word) => {
                    let word = word.to_string();
                    let word = word.trim_start_matches("Async");
                    is_bound |= ["fn", "Fn", "FnMut", "FnOnce", "for"].contains(&word);
                    output.extend([token]);
                }
                _ if is_bound => {
                    is_bound = !is_punct(&token, ',');
                    output.extend([token]);
                }
                TokenTree::Group(group) => {
                    let replaced = self.replace_free_lifetimes(group.stream(), lifetime);
                    output.extend([rebuild_group(group, replaced)]);
                }
                _ if is_punct(&token, '&') && !tokens.peek().is_some_and(|t| is_punct(t, '\'')) => {
                    output.extend(quote!(&#lifetime));
                }
                _ if is_punct(&token, '\'') => {
                    let name = tokens.next();
                    let written = quote!(#token #name);
                    let is_kept =
                        written.to_string() == "'static" || self.is_mentioned_in(&written);
                    output.extend(if is_kept { written } else { quote!(#lifetime) });
                }
                _ => output.extend([token]),
            }
        }
        output
    }

    fn mentions_any(&self, tokens: &TokenStream, filter: impl Fn(&Parameter) -> bool) -> bool {
        if self.is_empty() {
            return false;
        }
        let names = list_names(tokens);
        (self.params.iter()).any(|param| filter(param) && names.contains(&param.name.to_string()))
    }
}

impl Parameter {
    fn new(name: &impl ToTokens) -> Self {
        Self {
            name: name.to_token_stream(),
            declaration: name.to_token_stream(),
            default: None,
        }
    }
}

fn list_tokens<T: ToTokens>(items: impl IntoIterator<Item = T>) -> Vec<TokenStream> {
    items.into_iter().map(T::into_token_stream).collect()
}

fn enclose<T: ToTokens>(
    params: impl ExactSizeIterator<Item = T>,
    extra: TokenStream,
) -> TokenStream {
    if params.len() == 0 && extra.is_empty() {
        return extra;
    }
    quote!(<#(#params,)* #extra>)
}

/// The lifetimes in `tokens`, and the first segment of each path. One that more segments follow is
/// also listed with `::`.
pub fn list_names(tokens: &TokenStream) -> HashSet<String> {
    let (mut names, tokens) = (HashSet::new(), Vec::from_iter(tokens.clone()));
    for (index, token) in tokens.iter().enumerate() {
        match token {
            TokenTree::Group(group) => names.extend(list_names(&group.stream())),
            TokenTree::Ident(name) if index > 0 && is_punct(&tokens[index - 1], '\'') => {
                names.insert(format!("'{name}"));
            }
            TokenTree::Ident(name) if starts_path(&tokens, index) => {
                names.insert(name.to_string());
                if is_path_separator(&tokens[index + 1..]) {
                    names.insert(format!("{name}::"));
                }
            }
            _ => {}
        }
    }
    names
}

/// Replaces the first segment of each path in `tokens` for which `replace` returns tokens.
pub fn replace_path_starts(
    tokens: TokenStream,
    replace: &impl Fn(&Ident) -> Option<TokenStream>,
) -> TokenStream {
    let tokens = Vec::from_iter(tokens);
    let replaced = tokens.iter().enumerate().map(|(index, token)| match token {
        TokenTree::Group(group) => {
            rebuild_group(group, replace_path_starts(group.stream(), replace)).into()
        }
        TokenTree::Ident(name) if starts_path(&tokens, index) => {
            replace(name).unwrap_or_else(|| token.clone().into())
        }
        _ => TokenStream::from(token.clone()),
    });
    replaced.collect()
}

/// `tokens` with `owner` for `Self`.
pub fn replace_self(tokens: TokenStream, owner: &TokenStream) -> TokenStream {
    replace_path_starts(tokens, &|name| (name == "Self").then(|| owner.clone()))
}

/// Whether the identifier at `index` is no lifetime, later segment or associated type's name.
fn starts_path(tokens: &[TokenTree], index: usize) -> bool {
    let is_lifetime = index > 0 && is_punct(&tokens[index - 1], '\'');
    let is_later_segment = index > 1 && is_path_separator(&tokens[index - 2..]);
    let is_binding = tokens
        .get(index + 1)
        .is_some_and(|next| is_punct(next, '='));
    !(is_lifetime || is_later_segment || is_binding)
}

fn is_path_separator(tokens: &[TokenTree]) -> bool {
    matches!(tokens, [TokenTree::Punct(first), second, ..]
        if first.as_char() == ':' && first.spacing() == Spacing::Joint && is_punct(second, ':'))
}

fn is_punct(token: &TokenTree, expected: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == expected)
}

fn rebuild_group(group: &Group, stream: TokenStream) -> TokenTree {
    let mut rebuilt = Group::new(group.delimiter(), stream);
    rebuilt.set_span(group.span());
    rebuilt.into()
}
