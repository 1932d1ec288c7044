//! The types and constants in a subchart's signatures that its parent's generated code has to name.
//!
//! The subchart and each parent visit them in the same order, so an index identifies one.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Generics, Type};

use crate::parse::{
    Constant, Delay, FnDecl, FunctionKind, Param, Setting, TriggerDecl, find_conversion_target,
};

/// Replaces each payload type and each effect's result type with what `export` returns for it.
/// `generics` are those of the impl block.
pub(super) fn export_types(
    functions: &mut [FnDecl],
    generics: &Generics,
    export: &mut impl FnMut(&Type) -> Type,
) {
    for function in functions {
        if let Some(reply) = &mut function.reply {
            let error = reply.error.as_mut().map(|error| &mut error.ty);
            for ty in error.into_iter().chain(&mut reply.output) {
                if is_nameable(ty.to_token_stream(), generics) {
                    ty.replace_syntax(export(&ty.syntax));
                }
            }
        }
        match (&function.kind, &mut function.output) {
            (FunctionKind::Edge(edge), _) if matches!(edge.trigger, TriggerDecl::Event(_)) => {
                for param in function.params.iter_mut().skip(1) {
                    param.exported = export_param(param, generics, export);
                }
            }
            (FunctionKind::Effect(_), Some(output)) => {
                for part in &mut output.parts {
                    part.replace_syntax(export(&part.syntax));
                }
                output.replace_syntax(export(&output.syntax));
            }
            _ => {}
        }
    }
}

/// Exports the type behind a reference or an `impl Into`, since the event's field depends on that form.
/// Returns the parameter's whole type, unless it cannot be an associated type.
fn export_param(
    param: &mut Param,
    generics: &Generics,
    export: &mut impl FnMut(&Type) -> Type,
) -> Option<Type> {
    let mut syntax = param.ty.syntax.clone();
    let inner = match find_conversion_target(&mut syntax) {
        Some(target) => target,
        None => &mut syntax,
    };
    if !is_nameable(inner.to_token_stream(), generics) {
        return None;
    }
    *inner = export(inner);
    param.ty.replace_syntax(syntax.clone());
    let Type::Reference(mut reference) = param.written.clone() else {
        return Some(syntax);
    };
    if is_nameable(param.written.to_token_stream(), generics) {
        return Some(export(&param.written));
    }
    (reference.lifetime, *reference.elem) = (None, syntax);
    Some(Type::Reference(reference))
}

/// Whether `ty` has no `impl Trait`, and no lifetimes but `'static` and those of `generics`.
fn is_nameable(ty: TokenStream, generics: &Generics) -> bool {
    let tokens = Vec::from_iter(ty);
    let is_punct = |index: usize, mark| matches!(tokens.get(index), Some(TokenTree::Punct(punct)) if punct.as_char() == mark);
    tokens.iter().enumerate().all(|(index, token)| {
        let previous = index.checked_sub(1);
        match token {
            TokenTree::Ident(ident)
                if previous.is_some_and(|previous| is_punct(previous, '\'')) =>
            {
                ident == "static"
                    || generics
                        .lifetimes()
                        .any(|param| param.lifetime.ident == *ident)
            }
            TokenTree::Ident(ident) => ident != "impl",
            // The arguments of `Fn(..)` have their own elided lifetimes.
            TokenTree::Group(group) => {
                let follows_name = previous.is_some_and(
                    |previous| matches!(&tokens[previous], TokenTree::Ident(name) if name != "mut"),
                );
                follows_name || is_nameable(group.stream(), generics)
            }
            _ => !is_punct(index, '&') || is_punct(index + 1, '\''),
        }
    })
}

/// The constants that the options of a function name.
pub(super) fn list_constants_mut(kind: &mut FunctionKind) -> Vec<&mut Constant> {
    fn from_setting<T>(setting: Option<&mut Setting<T>>) -> Option<&mut Constant> {
        match setting? {
            Setting::Constant(constant) => Some(constant),
            Setting::Literal(_) => None,
        }
    }
    let (delay, mut constants) = match kind {
        FunctionKind::Edge(edge) => {
            let delay = match &mut edge.trigger {
                TriggerDecl::After(delay) => Some(delay),
                _ => None,
            };
            (delay, vec![from_setting(edge.max.as_mut())])
        }
        FunctionKind::Effect(effect) => {
            let mut constants = vec![
                from_setting(effect.timeout.as_mut()),
                from_setting(effect.heartbeat_timeout.as_mut()),
                from_setting(effect.queue.as_mut()),
            ];
            if let Some(retry) = &mut effect.retry {
                constants.extend([
                    from_setting(Some(&mut retry.attempts)),
                    from_setting(Some(&mut retry.backoff)),
                    from_setting(retry.max_backoff.as_mut()),
                ]);
            }
            (effect.after.as_mut(), constants)
        }
        _ => return Vec::new(),
    };
    if let Some(Delay::Constant(constant)) = delay {
        constants.push(Some(constant));
    }
    constants.into_iter().flatten().collect()
}
