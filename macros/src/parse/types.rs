//! The little that the compiler reads from a type: its name and its arguments.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{GenericArgument, Ident, PathArguments, Type, TypeParamBound};

pub struct Ty {
    pub syntax: Type,
    /// The last segment of a path.
    pub name: Option<Ident>,
    /// The segment before it.
    pub module: Option<Ident>,
    /// The type arguments of a path, or the elements of a tuple.
    pub parts: Vec<Ty>,
    pub is_tuple: bool,
    /// The text of the original `syntax`, if that was replaced.
    declared_text: Option<String>,
}

impl Ty {
    pub fn new(syntax: &Type) -> Self {
        let syntax = peel(syntax);
        let mut ty = Self {
            syntax: syntax.clone(),
            name: None,
            module: None,
            parts: Vec::new(),
            is_tuple: false,
            declared_text: None,
        };
        match syntax {
            Type::Path(path) if path.qself.is_none() => {
                let mut segments = path.path.segments.iter().rev();
                let last = segments.next();
                ty.name = last.map(|segment| segment.ident.clone());
                ty.module = segments.next().map(|segment| segment.ident.clone());
                if let Some(PathArguments::AngleBracketed(list)) = last.map(|last| &last.arguments)
                {
                    ty.parts
                        .extend(list.args.iter().filter_map(|argument| match argument {
                            GenericArgument::Type(part) => Some(Self::new(part)),
                            _ => None,
                        }));
                }
            }
            Type::Tuple(tuple) => {
                ty.is_tuple = true;
                ty.parts.extend(tuple.elems.iter().map(Self::new));
            }
            _ => {}
        }
        ty
    }

    pub fn is(&self, name: &str) -> bool {
        self.name.as_ref().is_some_and(|own| own == name)
    }

    /// The `T` of `Wrapper<T>`.
    pub fn inside(&self, wrapper: &str) -> Option<&Self> {
        self.parts.first().filter(|_| self.is(wrapper))
    }

    /// Whether it is anything but a path without generic arguments.
    pub fn has_arguments(&self) -> bool {
        let Type::Path(ty) = &self.syntax else {
            return true;
        };
        (ty.path.segments.iter()).any(|segment| !segment.arguments.is_none())
    }

    pub fn is_unit(&self) -> bool {
        self.is_tuple && self.parts.is_empty()
    }

    /// Makes generated code write `syntax` for this type. Its name and its text stay.
    pub fn replace_syntax(&mut self, syntax: Type) {
        self.declared_text = Some(self.text());
        self.syntax = syntax;
    }

    /// The `Parent` of each `In<Parent, _>` around this type, outermost first, and the type in them.
    pub fn split_qualifiers(&self) -> (Vec<&Self>, &Self) {
        let (mut qualifiers, mut inner) = (Vec::new(), self);
        while let ([parent, state], true) = (&inner.parts[..], inner.is("In")) {
            qualifiers.push(parent);
            inner = state;
        }
        (qualifiers, inner)
    }

    /// The generic arguments of a path as written, such as `<'a, T>`, or an empty string.
    pub fn format_arguments(&self) -> String {
        let text = self.text();
        let start = text.find('<').filter(|_| self.name.is_some());
        start.map_or_else(String::new, |start| text[start..].to_owned())
    }

    /// The type as a person writes it.
    pub fn text(&self) -> String {
        if let Some(text) = &self.declared_text {
            return text.clone();
        }
        let spaced = self.syntax.to_token_stream().to_string().replace('\n', " ");
        let tight = [" ::", ":: ", " <", "< ", " >", " ,", "& "];
        tight
            .iter()
            .fold(spaced, |text, loose| text.replace(loose, loose.trim()))
    }
}

impl ToTokens for Ty {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        self.syntax.to_tokens(tokens);
    }
}

/// `path` without the generic arguments of its last segment, as a macro's name is written.
pub fn strip_arguments(path: &syn::Path) -> syn::Path {
    let mut path = path.clone();
    if let Some(last) = path.segments.last_mut() {
        last.arguments = PathArguments::None;
    }
    path
}

/// The `T` of `impl Into<T>` or `impl AsRef<T>`.
pub fn find_conversion_target(ty: &mut Type) -> Option<&mut Type> {
    let Type::ImplTrait(opaque) = ty else {
        return None;
    };
    let has_one_bound = opaque.bounds.len() == 1;
    let TypeParamBound::Trait(bound) = opaque.bounds.first_mut()? else {
        return None;
    };
    let last = bound.path.segments.last_mut()?;
    let is_conversion = has_one_bound && (last.ident == "Into" || last.ident == "AsRef");
    let PathArguments::AngleBracketed(arguments) = &mut last.arguments else {
        return None;
    };
    match arguments.args.first_mut()? {
        GenericArgument::Type(target) if is_conversion => Some(target),
        _ => None,
    }
}

pub(super) fn is_ident(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

/// Looks through parentheses, and through the invisible ones that `macro_rules!` adds.
pub fn peel(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => peel(&group.elem),
        Type::Paren(paren) => peel(&paren.elem),
        ty => ty,
    }
}
