//! What a guard or an action returns to the sender: an error, or an `Output`.

use syn::{Type, parse_quote};

use super::function::{Param, PassMode};
use super::{Ty, name, strip_arguments};

/// A return type with its `Result` and its `Output` taken apart.
pub struct ReplyDecl {
    /// The return type without them, unless that leaves `()`.
    pub target: Option<Ty>,
    pub error: Option<ErrorDecl>,
    /// The `T` of `Output<T>`.
    pub output: Option<Ty>,
}

pub struct ErrorDecl {
    /// The error, or else the `Result` alias that implies it, with `()` for its success.
    pub ty: Ty,
    pub is_alias: bool,
    /// How many states the action returns before the error, as in `Result<Next, (State, Error)>`.
    pub returned_state_count: usize,
}

impl ReplyDecl {
    /// `None` if the return type `ty` of an action has neither.
    pub fn from_action(ty: &Ty, params: &[Param]) -> Option<Self> {
        let error = parse_error(ty, params);
        let success = if error.is_some() {
            ty.parts.first()
        } else {
            Some(ty)
        };
        let (target, output) = match success {
            Some(pair)
                if pair.is_tuple
                    && pair.parts.len() == 2
                    && pair.parts[1].inside("Output").is_some() =>
            {
                (pair.parts.first(), pair.parts[1].inside("Output"))
            }
            Some(ty) if ty.inside("Output").is_some() => (None, ty.inside("Output")),
            target => (target.filter(|ty| !ty.is_unit()), None),
        };
        (error.is_some() || output.is_some()).then(|| Self {
            target: target.map(|ty| Ty::new(&ty.syntax)),
            error,
            output: output.map(|ty| Ty::new(&ty.syntax)),
        })
    }

    /// `None` unless the return type `ty` of a guard has a reason that is not a string.
    ///
    /// The caller's own alias may hide a string, so only another module's, such as `io::Result`, counts.
    pub fn from_guard(ty: &Ty) -> Option<Self> {
        let error = parse_error(ty, &[]).filter(|error| {
            let is_local =
                |module: &syn::Ident| ["crate", "self", "super"].contains(&&*name(module));
            match &error.ty.syntax {
                _ if error.is_alias => ty.module.as_ref().is_some_and(|module| !is_local(module)),
                Type::Reference(reference) => !Ty::new(&reference.elem).is("str"),
                _ => !error.ty.is("String") && !error.ty.is("Cow"),
            }
        });
        error.map(|error| Self {
            target: None,
            error: Some(error),
            output: None,
        })
    }
}

fn parse_error(ty: &Ty, params: &[Param]) -> Option<ErrorDecl> {
    let Type::Path(path) = &ty.syntax else {
        return None;
    };
    let is_alias = name(ty.name.as_ref()?).ends_with("Result");
    let alias = strip_arguments(&path.path);
    let alias: Type = match &ty.parts[..] {
        [_, error] if is_alias => {
            let is_state = |(part, param): &(&Ty, &Param)| {
                param.pass_mode == PassMode::Value && part.name == param.ty.name
            };
            let split = error.parts.split_last().filter(|_| error.is_tuple);
            let (error, states) = split
                .filter(|(_, states)| {
                    !states.is_empty()
                        && states.iter().zip(params).filter(is_state).count() == states.len()
                })
                .unwrap_or((error, &[]));
            return Some(ErrorDecl {
                ty: Ty::new(&error.syntax),
                is_alias: false,
                returned_state_count: states.len(),
            });
        }
        [_] if is_alias => parse_quote!(#alias<()>),
        [] if ty.is("Result") && ty.module.as_ref().is_some_and(|module| module == "fmt") => {
            ty.syntax.clone()
        }
        _ => return None,
    };
    Some(ErrorDecl {
        ty: Ty::new(&alias),
        is_alias: true,
        returned_state_count: 0,
    })
}
