//! Inlines the functions of each subchart into the workflow that nests it.
//!
//! This runs on declarations, before the graph is built, so that the graph and the checks see
//! ordinary functions. Three things change:
//!
//! - **Names** that would collide get a prefix. All others stay, so that moving edges into a
//!   subchart changes nothing that is stored.
//! - **Types and constants** become paths through the subchart's enum, since the subchart's imports
//!   are not in scope.
//! - **An enum that occurs more than once** is marked, so that its states need `In<Parent, _>`.

use std::collections::{BTreeSet, HashMap};

use heck::ToSnakeCase;
use proc_macro2::{Literal, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::spanned::Spanned;
use syn::{Expr, Ident, Type};

use super::EnumId;
use super::exports::{export_types, list_constants_mut};
use crate::errors::Errors;
use crate::parse::{
    EnumTree, FnDecl, FunctionKind, SubchartDecl, TriggerDecl, VariantDecl, VariantKind,
    WorkflowDecl, name,
};

/// A field that holds an enum: the identity of its own enum, its variant's index and its index.
type FieldKey<'a> = (&'a str, usize, usize);

/// Appends the functions of all subcharts, at any depth, to those of `workflow`.
pub fn inline_subcharts(workflow: &mut WorkflowDecl, errors: &mut Errors) {
    if workflow.is_subchart {
        let exported_types = &mut workflow.exported_types;
        export_types(&mut workflow.functions, &workflow.generics, &mut |ty| {
            exported_types.push(ty.clone());
            ty.clone()
        });
    }
    let krate = &workflow.states.decl.krate;
    let mut inliner = Inliner {
        private: quote!(#krate::__private),
        enum_count: 1,
        errors,
    };
    let owner = workflow.owner.to_token_stream();
    inliner.inline_block(&mut workflow.states, &owner, &mut workflow.functions);
}

struct Inliner<'e> {
    /// `staterail::__private`.
    private: TokenStream,
    /// Enums are numbered in document order, as in [`super::Chart::enums`].
    enum_count: usize,
    errors: &'e mut Errors,
}

/// One occurrence of a subchart in an impl block's enums.
struct Instance<'t> {
    tree: &'t mut EnumTree,
    /// Its functions, with those of the subcharts that it nests.
    functions: Vec<FnDecl>,
    /// The state that holds it.
    holder: &'t Ident,
    /// Goes before all of its names. Empty unless it is repeated, or has the `prefix` option.
    prefix: String,
    /// Goes before a name that another function has too.
    collision_prefix: String,
}

impl Inliner<'_> {
    /// Appends to `functions`, which are those of the enum `tree` at `path`.
    fn inline_block(
        &mut self,
        tree: &mut EnumTree,
        path: &TokenStream,
        functions: &mut Vec<FnDecl>,
    ) {
        mark_repeated_enums(tree);
        let mut instances = Vec::new();
        self.collect_instances(tree, path, "", &mut instances);
        if instances.is_empty() {
            return;
        }

        let mut name_counts = HashMap::<String, usize>::new();
        let imported = instances.iter().flat_map(|instance| {
            list_stored_names(&instance.functions).map(|own| instance.prefix.clone() + &own)
        });
        for stored_name in list_stored_names(functions).chain(imported) {
            *name_counts.entry(stored_name).or_default() += 1;
        }
        let mut taken: BTreeSet<_> = list_stored_names(functions).collect();
        // Two regions with one name have their own error.
        let mut regions = BTreeSet::new();
        for mut instance in instances {
            instance.rename(&name_counts);
            let duplicate = list_stored_names(&instance.functions)
                .filter(|stored_name| !taken.insert(stored_name.clone()))
                .last();
            let is_new_region = regions.insert((
                std::ptr::from_ref(instance.holder),
                instance.tree.decl.ident.clone(),
            ));
            if let Some(duplicate) = duplicate.filter(|_| is_new_region) {
                self.errors.add(
                    instance.holder,
                    format!("a function of the subchart `{}` would be stored as `{duplicate}`, which another function already is", instance.tree.decl.ident),
                    "rename the other function, or choose another prefix with `#[state(prefix = ..)]`",
                );
            }
            functions.append(&mut instance.functions);
        }
    }

    /// Finds the outermost subcharts in `tree`. `outer_prefix` names its repeated ancestors.
    fn collect_instances<'t>(
        &mut self,
        tree: &'t mut EnumTree,
        path: &TokenStream,
        outer_prefix: &str,
        instances: &mut Vec<Instance<'t>>,
    ) {
        let fields = list_nested_fields(&tree.decl.variants);
        for ((variant_index, field_index, variant), inner) in fields.zip(&mut tree.nested) {
            let enum_id = self.enum_count;
            self.enum_count += 1;
            let (private, indexes) = (&self.private, [variant_index, field_index]);
            let indexes = indexes.map(Literal::usize_unsuffixed);
            let inner_path = quote!(<#path as #private::Nested<#(#indexes),*>>::Enum);
            let prefix = match &variant.nesting.prefix {
                Some(prefix) => format!("{outer_prefix}{}_", name(prefix)),
                None if inner.is_repeated => outer_prefix.to_owned() + &to_prefix(&variant.ident),
                None => outer_prefix.to_owned(),
            };
            let Some(subchart) = &mut inner.subchart else {
                self.collect_instances(inner, &inner_path, &prefix, instances);
                continue;
            };
            let mut functions = self.relocate_functions(subchart, enum_id, &inner_path);
            self.inline_block(inner, &inner_path, &mut functions);
            instances.push(Instance {
                collision_prefix: to_prefix(match variant.kind {
                    VariantKind::Parallel => &inner.decl.ident,
                    _ => &variant.ident,
                }),
                tree: inner,
                functions,
                holder: &variant.ident,
                prefix,
            });
        }
    }

    /// Takes the functions of `subchart`, whose enum is at `path`, and makes them valid in any module.
    fn relocate_functions(
        &self,
        subchart: &mut SubchartDecl,
        scope: EnumId,
        path: &TokenStream,
    ) -> Vec<FnDecl> {
        let (private, mut functions) = (&self.private, std::mem::take(&mut subchart.functions));
        let mut indexes = (0..).map(Literal::usize_unsuffixed);
        export_types(&mut functions, &subchart.generics, &mut |ty| {
            let index = indexes.next();
            Type::Verbatim(relocate(
                quote!(<#path as #private::ExportedType<#index>>::Type),
                ty,
            ))
        });
        for function in &mut functions {
            function.scope = scope;
            for constant in list_constants_mut(&mut function.kind) {
                let ident = &constant.ident;
                *constant.expression =
                    Expr::Verbatim(relocate(quote!(<#path>::#ident), &constant.expression));
                constant.ident = format_ident!("{ident}_{scope}");
            }
        }
        functions
    }
}

/// Gives `code` the location of `original`, for error messages.
fn relocate(code: TokenStream, original: &impl Spanned) -> TokenStream {
    let span = Span::call_site().located_at(original.span());
    let set_span = |mut token: TokenTree| {
        token.set_span(span);
        token
    };
    code.into_iter().map(set_span).collect()
}

impl Instance<'_> {
    /// Applies the prefixes to the names of its functions and events, and to all that refers to them.
    fn rename(&mut self, name_counts: &HashMap<String, usize>) {
        let function_names: HashMap<_, _> = list_stored_names(&self.functions)
            .map(|old| {
                let mut new = self.prefix.clone() + &old;
                if name_counts[&new] > 1 {
                    new.insert_str(0, &self.collision_prefix);
                }
                (old, new)
            })
            .collect();
        let rename_function = |ident: &Ident| {
            let new = function_names.get(&name(ident))?;
            Some(with_name(ident, new))
        };
        let rename_event = |ident: &Ident| with_name(ident, &(self.prefix.clone() + &name(ident)));

        let mut event_names = BTreeSet::new();
        for function in &mut self.functions {
            if let FunctionKind::Edge(edge) = &mut function.kind {
                let effect = match &mut edge.trigger {
                    TriggerDecl::Event(event) => {
                        let old = event.as_ref().unwrap_or(&function.ident);
                        event_names.insert(name(old));
                        *event = Some(rename_event(old));
                        None
                    }
                    TriggerDecl::Outcome(effect, _) => Some(effect),
                    _ => None,
                };
                for effect in edge.settles.iter_mut().chain(effect) {
                    *effect = rename_function(effect).unwrap_or_else(|| effect.clone());
                }
            }
            if has_stored_name(function)
                && let Some(ident) = rename_function(&function.ident)
            {
                function.ident = ident;
            }
        }
        visit_variants(self.tree, &mut |variant| {
            variant.defers = variant.defers.iter().map(rename_event).collect();
            // A gate names an event, an action or both.
            let gates = variant.only_via.iter().flat_map(|gate| {
                let event = event_names
                    .contains(&name(gate))
                    .then(|| rename_event(gate));
                event.into_iter().chain(rename_function(gate))
            });
            variant.only_via = gates.collect();
            variant.only_via.dedup();
        });
    }
}

/// Sets `is_repeated` on each enum that two different fields hold, and on each subchart that
/// contains one. It does not look inside subcharts, which mark their own enums, so that a subchart's
/// types are the same wherever it is nested.
fn mark_repeated_enums(tree: &mut EnumTree) {
    fn collect_holders<'t>(
        tree: &'t EnumTree,
        holders: &mut HashMap<&'t str, BTreeSet<FieldKey<'t>>>,
    ) {
        for ((variant, field, _), inner) in
            list_nested_fields(&tree.decl.variants).zip(&tree.nested)
        {
            for identity in list_identities(inner) {
                let key = (tree.identity.as_str(), variant, field);
                holders.entry(identity).or_default().insert(key);
            }
            if inner.subchart.is_none() {
                collect_holders(inner, holders);
            }
        }
    }

    fn mark(tree: &mut EnumTree, repeated: &BTreeSet<String>) {
        for inner in &mut tree.nested {
            inner.is_repeated = list_identities(inner)
                .into_iter()
                .any(|identity| repeated.contains(identity));
            if inner.subchart.is_none() {
                mark(inner, repeated);
            }
        }
    }

    let mut holders = HashMap::new();
    collect_holders(tree, &mut holders);
    let repeated = holders.into_iter().filter(|(_, fields)| fields.len() > 1);
    let repeated = repeated.map(|(identity, _)| identity.to_owned()).collect();
    mark(tree, &repeated);
}

/// The identity of `tree` and, if it is a subchart, those of all enums in it.
fn list_identities(tree: &EnumTree) -> Vec<&str> {
    let (mut identities, mut stack) = (Vec::new(), vec![tree]);
    while let Some(next) = stack.pop() {
        identities.push(next.identity.as_str());
        if tree.subchart.is_some() {
            stack.extend(&next.nested);
        }
    }
    identities
}

/// The variant index, the field index and the variant of each field that holds an enum.
fn list_nested_fields(
    variants: &[VariantDecl],
) -> impl Iterator<Item = (usize, usize, &VariantDecl)> {
    variants
        .iter()
        .enumerate()
        .flat_map(|(variant_index, variant)| {
            (0..variant.nested().len())
                .map(move |field_index| (variant_index, field_index, variant))
        })
}

fn visit_variants(tree: &mut EnumTree, visit: &mut impl FnMut(&mut VariantDecl)) {
    tree.decl.variants.iter_mut().for_each(&mut *visit);
    for inner in &mut tree.nested {
        visit_variants(inner, visit);
    }
}

/// Snapshots and histories refer to edges, their timers and effects by the function's name.
fn has_stored_name(function: &FnDecl) -> bool {
    matches!(
        function.kind,
        FunctionKind::Edge(_) | FunctionKind::Effect(_)
    )
}

fn list_stored_names(functions: &[FnDecl]) -> impl Iterator<Item = String> {
    functions
        .iter()
        .filter(|function| has_stored_name(function))
        .map(FnDecl::name)
}

fn to_prefix(ident: &Ident) -> String {
    let snake_case = name(ident).to_snake_case();
    let separator = if snake_case.starts_with(char::is_numeric) {
        "_"
    } else {
        ""
    };
    format!("{separator}{snake_case}_")
}

/// `ident` under the name `text`. An unchanged identifier stays raw if it was.
fn with_name(ident: &Ident, text: &str) -> Ident {
    if name(ident) == text {
        ident.clone()
    } else {
        format_ident!("{text}", span = ident.span())
    }
}
