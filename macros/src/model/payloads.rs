//! The payloads of events: which references are payloads, and how an event holds each parameter.

use std::collections::{HashMap, HashSet};

use syn::{Ident, Type, TypeParamBound};

use super::{Builder, Chart, Edge, Entry, Kind};
use crate::parse::{
    EdgeDecl, FnDecl, FunctionKind, Param, PassMode, TriggerDecl, Ty, find_conversion_target,
};

/// One field of an event.
pub struct EventField<'a> {
    pub ident: Ident,
    /// The first action parameter that takes it.
    pub param: &'a Param,
    pub kind: FieldKind,
}

/// How an event holds the argument of a typed call.
pub enum FieldKind {
    /// As the parameter is written, which may be a reference.
    Written,
    /// `impl Into<T>`, converted to `T`.
    Into(Ty),
    /// `impl AsRef<T>` in memory, as `&T`.
    AsRef(Ty),
    /// `&T` or `impl AsRef<T>` in a stored workflow, as the owned form of `T`.
    Owned(Ty),
    /// Any other `impl Trait`, as a type parameter. An enum cannot hold that, so the event is a struct.
    Opaque,
}

impl EventField<'_> {
    /// The type that the graph shows.
    pub fn type_text(&self) -> String {
        // `kind` may name the type through a subchart.
        let written = Ty::new(&self.param.written);
        let target = match &written.syntax {
            Type::Reference(reference) => Some(Ty::new(&reference.elem)),
            syntax => find_conversion(syntax).map(|(target, _)| target),
        };
        match (&self.kind, target) {
            (FieldKind::Into(_), Some(ty)) => ty.text(),
            (FieldKind::Owned(_), Some(ty)) => match &ty.syntax {
                Type::Slice(slice) => format!("Vec<{}>", Ty::new(&slice.elem).text()),
                _ if ty.is("str") => "String".into(),
                _ => ty.text(),
            },
            _ => written.text(),
        }
    }

    /// Whether the event holds a reference.
    pub fn is_reference(&self) -> bool {
        match self.kind {
            FieldKind::Written | FieldKind::Opaque => self.param.pass_mode != PassMode::Value,
            FieldKind::AsRef(_) => true,
            FieldKind::Into(_) | FieldKind::Owned(_) => false,
        }
    }
}

impl<'a> Builder<'a, '_> {
    pub(super) fn add_context_types(&mut self) {
        let mut functions_by_scope = HashMap::<_, Vec<_>>::new();
        for function in &self.chart.decl.functions {
            functions_by_scope
                .entry(function.scope)
                .or_default()
                .push(function);
        }
        for (scope, functions) in functions_by_scope {
            let context = self.chart.get_options(scope).context.as_ref();
            self.context_types
                .insert(scope, ContextTypes::new(context, &functions));
        }
    }

    pub(super) fn build_field(&mut self, ident: Ident, param: &'a Param) -> EventField<'a> {
        let is_stored = self.chart.decl.options.name.is_some();
        let is_opaque = matches!(param.ty.syntax, Type::ImplTrait(_));
        let conversion =
            find_conversion(&param.ty.syntax).filter(|_| param.pass_mode == PassMode::Value);
        let kind = match (conversion, param.pass_mode) {
            (Some((target, true)), _) => FieldKind::Into(target),
            (Some((target, _)), _) if is_stored => FieldKind::Owned(target),
            (Some((target, _)), _) => FieldKind::AsRef(target),
            _ if is_opaque => FieldKind::Opaque,
            (None, PassMode::Ref) if is_stored => FieldKind::Owned(Ty::new(&param.ty.syntax)),
            (None, _) => FieldKind::Written,
        };
        if is_stored && is_opaque && matches!(kind, FieldKind::Opaque) {
            self.errors.add(
                &param.ty,
                "a workflow with a `name` stores its events, so a payload needs one concrete type",
                "take that type, `impl Into<T>` or `impl AsRef<T>`",
            );
        } else if is_stored && param.pass_mode == PassMode::Mut {
            self.errors.add(
                &param.written,
                "a workflow with a `name` stores its events, so a payload cannot be `&mut`",
                "return an `Output<T>` to the sender; if this is the context, name it `ctx`",
            );
        }
        EventField { ident, param, kind }
    }
}

/// `T` and whether the trait is `Into`, if `ty` is exactly `impl Into<T>` or `impl AsRef<T>`.
fn find_conversion(ty: &Type) -> Option<(Ty, bool)> {
    let target = Ty::new(find_conversion_target(&mut ty.clone())?);
    let Type::ImplTrait(opaque) = ty else {
        return None;
    };
    let TypeParamBound::Trait(bound) = opaque.bounds.first()? else {
        return None;
    };
    Some((target, bound.path.segments.last()?.ident == "Into"))
}

/// The spellings under which the impl block takes its context. A macro cannot resolve an alias, so it
/// learns them from the parameters that cannot be payloads.
pub(super) struct ContextTypes {
    spellings: HashSet<String>,
    /// Whether no parameter has any of them, so that the context can only be taken under an alias.
    is_unused: bool,
}

impl ContextTypes {
    fn new(context: Option<&Ty>, functions: &[&FnDecl]) -> Self {
        let mut spellings = HashSet::new();
        let Some(context) = context else {
            return Self {
                spellings,
                is_unused: false,
            };
        };
        add_deref_targets(context, &mut spellings);
        for function in functions {
            let is_positional = !takes_event(function)
                && matches!(function.kind, FunctionKind::Edge(_) | FunctionKind::Hook(_));
            let params = list_references(function).enumerate();
            let certain = params.filter(|(index, param)| {
                has_context_name(param)
                    || is_positional && *index >= usize::from(borrows_state(function))
            });
            spellings.extend(certain.map(|(_, param)| get_spelling(&param.ty)));
        }
        let mut references = functions.iter().copied().flat_map(list_references);
        let is_unused = !references.any(|param| spellings.contains(&get_spelling(&param.ty)));
        Self {
            spellings,
            is_unused,
        }
    }

    /// The index of the context among the `params` that follow the state of an event's action.
    pub fn find_context(&self, params: &[Param]) -> Option<usize> {
        let find = |is_context: &dyn Fn(&Param) -> bool| {
            (params.iter()).position(|param| is_plain_reference(param) && is_context(param))
        };
        let may_be_alias = |param: &Param| param.ty.name.is_some() && !param.ty.is("str");
        find(&has_context_name)
            .or_else(|| find(&|param| self.spellings.contains(&get_spelling(&param.ty))))
            .or_else(|| find(&|param| self.is_unused && may_be_alias(param)))
    }
}

/// Whether `function` is the action of an outside event.
pub(super) fn takes_event(function: &FnDecl) -> bool {
    matches!(
        function.kind,
        FunctionKind::Edge(EdgeDecl {
            trigger: TriggerDecl::Event(_),
            ..
        })
    )
}

fn borrows_state(function: &FnDecl) -> bool {
    function.params.first().is_some_and(is_plain_reference)
}

fn list_references(function: &FnDecl) -> impl Iterator<Item = &Param> {
    (function.params.iter()).filter(|param| is_plain_reference(param))
}

fn is_plain_reference(param: &Param) -> bool {
    param.pass_mode != PassMode::Value
        && !param.ty.is("Io")
        && (!param.ty.is("Meta") || param.pass_mode == PassMode::Mut)
}

fn has_context_name(param: &Param) -> bool {
    param.is_named("ctx") || param.is_named("context")
}

/// Adds `ty`, and the types that a reference to it coerces to.
fn add_deref_targets(ty: &Ty, spellings: &mut HashSet<String>) {
    spellings.insert(get_spelling(ty));
    let pointee = ["Arc", "Rc", "Box"].iter().find_map(|name| ty.inside(name));
    if let Type::Reference(reference) = &ty.syntax {
        add_deref_targets(&Ty::new(&reference.elem), spellings);
    } else if let Some(pointee) = pointee.filter(|pointee| !pointee.is("str")) {
        add_deref_targets(pointee, spellings);
    } else if let Some(item) = ty.inside("Vec") {
        spellings.insert(format!("[{}]", item.text()));
    } else if ty.is("String") {
        spellings.insert("str".into());
    }
}

/// The text of `ty` without modules and lifetimes.
pub fn get_spelling(ty: &Ty) -> String {
    let Some(name) = &ty.name else {
        return ty.text();
    };
    let arguments = ty
        .parts
        .iter()
        .map(|part| format!("<{}>", get_spelling(part)));
    [name.to_string()].into_iter().chain(arguments).collect()
}

impl Chart<'_> {
    /// The other edges that one microstep may take together with `edge`. It may list too many.
    pub fn list_concurrent_edges<'e>(
        &'e self,
        edge: &'e Edge,
    ) -> impl Iterator<Item = &'e Edge<'e>> {
        let has_regions = self.states.iter().any(|state| state.kind == Kind::Parallel);
        let candidates = if has_regions { &self.edges[..] } else { &[] };
        candidates.iter().filter(move |other| {
            other.trigger == edge.trigger
                && self.can_be_chosen_together(edge.sources[0], other.sources[0])
                && !self.always_conflict(edge, other)
        })
    }

    /// Whether two active leaves can each choose an edge of a different one of these states.
    fn can_be_chosen_together(&self, a: usize, b: usize) -> bool {
        let has_parallel_between = |outer, inner| {
            (self.ancestors_inclusive(inner).skip(1)).any(|state| {
                self.states[state].kind == Kind::Parallel && self.contains(outer, state)
            })
        };
        self.are_orthogonal(a, b) || has_parallel_between(a, b) || has_parallel_between(b, a)
    }

    fn always_conflict(&self, a: &Edge, b: &Edge) -> bool {
        // The domain of a return through history depends on what was recorded.
        let find_domain = |edge: &Edge| {
            let mut targets = edge.branches.iter().flatten();
            let is_static = targets.all(|target| target.entry == Entry::Default);
            self.find_outermost_domain(edge).filter(|_| is_static)
        };
        let domains = find_domain(a).zip(find_domain(b));
        domains.is_some_and(|(a, b)| self.is_ancestor_or_descendant(a, b))
    }
}
