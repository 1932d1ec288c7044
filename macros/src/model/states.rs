//! Builds the tree of states from the enums, and resolves written types to states.

use std::collections::HashSet;

use super::{Builder, Enum, EnumId, Kind, ROOT, ROOT_ENUM, State, StateId};
use crate::errors::{find_closest, format_suggestion, list};
use crate::parse::{EnumTree, Ty, VariantDecl, VariantKind, name};

/// The identity and the qualifiers of each enum so far, which together determine its states' types.
type EnumKeys<'a> = HashSet<(&'a str, Vec<StateId>)>;

impl<'a> Builder<'a, '_> {
    pub(super) fn add_states(&mut self) {
        let tree = &self.chart.decl.states;
        self.add_state(&tree.decl.ident, ROOT, ROOT_ENUM, None);
        self.add_enum(tree, ROOT, None, &mut EnumKeys::new());
    }

    fn add_state(
        &mut self,
        ident: &'a syn::Ident,
        parent: StateId,
        of: EnumId,
        variant: Option<(usize, &'a VariantDecl)>,
    ) -> StateId {
        let states = &mut self.chart.states;
        let id = states.len();
        let path = match parent {
            ROOT => name(ident),
            _ => format!("{}.{}", states[parent].path, name(ident)),
        };
        if id != ROOT {
            states[parent].children.push(id);
        }
        states.push(State {
            ident,
            path,
            kind: Kind::Leaf,
            parent,
            children: Vec::new(),
            end: id + 1,
            of,
            variant,
            written: Vec::new(),
            edges: 0..0,
            effects: Vec::new(),
            timers: Vec::new(),
            defers: Vec::new(),
        });
        id
    }

    /// Adds the variants of `tree` as the children of `compound`.
    fn add_enum(
        &mut self,
        tree: &'a EnumTree,
        compound: StateId,
        holder: Option<(EnumId, usize, usize)>,
        keys: &mut EnumKeys<'a>,
    ) {
        let of = self.chart.enums.len();
        let (mut scope, mut qualifiers) = (of, Vec::new());
        if let Some((outer, variant_index, _)) = holder {
            let outer = &self.chart.enums[outer];
            qualifiers.clone_from(&outer.qualifiers);
            qualifiers.extend(tree.is_repeated.then(|| outer.states[variant_index]));
            if tree.subchart.is_none() {
                scope = outer.scope;
            }
        }
        let is_ambiguous = !keys.insert((&tree.identity, qualifiers.clone()));
        self.chart.incomplete |= tree.broken;
        self.chart.enums.push(Enum {
            decl: &tree.decl,
            compound,
            states: Vec::new(),
            holder,
            subchart: tree.subchart.as_ref(),
            scope,
            qualifiers,
        });
        if is_ambiguous {
            self.report_ambiguous_enum(of);
        }

        let mut nested = tree.nested.iter();
        for (index, variant) in tree.decl.variants.iter().enumerate() {
            let id = self.add_state(&variant.ident, compound, of, Some((index, variant)));
            self.chart.enums[of].states.push(id);
            self.chart
                .states_by_name
                .entry(name(&variant.ident))
                .or_default()
                .push(id);
            for (field, (decl, inner)) in variant.nested().iter().zip(&mut nested).enumerate() {
                let parent = match variant.kind {
                    VariantKind::Parallel => self.add_region(inner, &decl.ty, id),
                    _ => id,
                };
                self.add_enum(inner, parent, Some((of, index, field)), keys);
            }
            let end = self.chart.states.len();
            let state = &mut self.chart.states[id];
            state.end = end;
            match variant.kind {
                VariantKind::Done => state.kind = Kind::Done,
                VariantKind::Failed => state.kind = Kind::Failed,
                VariantKind::Parallel if !state.is_leaf() => state.kind = Kind::Parallel,
                _ => {}
            }
        }
        self.chart.states[compound].end = self.chart.states.len();
        if let Some(initial) = self.find_initial_index(tree) {
            self.chart.states[compound].kind = Kind::Compound(self.chart.enums[of].states[initial]);
        }
    }

    /// `In<Parent, _>` names a state, so it cannot distinguish two regions of `Parent`.
    fn report_ambiguous_enum(&mut self, id: EnumId) {
        let Enum {
            decl, qualifiers, ..
        } = &self.chart.enums[id];
        self.chart.has_ambiguous_enum = true;
        // Two regions with one name have their own error.
        if let Some(&parallel) = qualifiers.last().filter(|_| !self.chart.incomplete) {
            let parallel = self.chart.states[parallel].ident;
            self.fail::<()>(
                parallel,
                format!(
                    "two regions of `{parallel}` contain `{}`, so its states are ambiguous",
                    decl.ident
                ),
                "wrap one region in an enum of its own, with a single nested state",
            );
        }
    }

    fn add_region(&mut self, inner: &'a EnumTree, written: &Ty, parallel: StateId) -> StateId {
        let ident = &inner.decl.ident;
        let states = &self.chart.states;
        let mut regions = states[parallel].children.iter();
        if regions.any(|&other| states[other].ident == ident) {
            self.fail::<()>(
                written,
                format!("two regions of one state are named `{ident}`"),
                format!("wrap each in an enum of its own, such as `enum Left {{ #[state(initial, nested)] First({ident}) }}`"),
            );
        }
        self.add_state(ident, parallel, self.chart.enums.len(), None)
    }

    /// The index of the initial variant. Every enum needs one, even where `shape` is waived.
    fn find_initial_index(&mut self, tree: &EnumTree) -> Option<usize> {
        let (owner, variants) = (&tree.decl.ident, &tree.decl.variants);
        let mut marked = variants
            .iter()
            .enumerate()
            .filter(|(_, variant)| variant.initial.is_some());
        let Some((index, first)) = marked.next() else {
            let help = format!(
                "mark one, as in `#[state(initial)] {}`",
                variants.first()?.ident
            );
            if !tree.broken {
                self.fail::<()>(owner, format!("`{owner}` has no initial state"), help);
            }
            return Some(0);
        };
        for (_, other) in marked {
            let message = format!("`{owner}` already starts in `{}`", first.ident);
            self.fail::<()>(&other.initial, message, "keep `initial` on one state");
        }
        Some(index)
    }

    /// The states that `ty` may name in the current scope. Their qualifiers match if any can.
    pub(super) fn find_candidates(&self, ty: &Ty) -> Vec<StateId> {
        let (chart, (qualifiers, ty)) = (&*self.chart, ty.split_qualifiers());
        let mut found = match ty.inside("Region") {
            Some(region) => {
                let regions = chart.enums.iter().map(|of| of.compound).skip(1);
                let is_named = |&id: &StateId| {
                    chart.states[id].variant.is_none()
                        && Some(chart.states[id].ident) == region.name.as_ref()
                };
                regions.filter(is_named).collect()
            }
            None => (ty.name.as_ref())
                .and_then(|ident| chart.states_by_name.get(&name(ident)).cloned())
                .unwrap_or_default(),
        };
        found.retain(|&id| chart.strictly_contains(chart.enums[self.scope].compound, id));
        let has_module = retain_if_any(&mut found, |id| self.is_in_module(id, ty));
        retain_if_any(&mut found, |id| self.has_qualifiers(id, &qualifiers));
        if let Some(outermost) = qualifiers.first() {
            retain_if_any(&mut found, |id| {
                let own = chart.get_qualifiers(id, self.scope).first();
                own.is_some_and(|&holder| self.is_in_module(holder, outermost))
            });
        }
        if !has_module {
            retain_if_any(&mut found, |id| chart.states[id].of == self.scope);
        }
        found
    }

    fn is_in_module(&self, id: StateId, ty: &Ty) -> bool {
        Some(&self.chart.enums[self.chart.states[id].of].decl.module) == ty.module.as_ref()
    }

    /// Whether the `written` parents are those that the current scope must write for the state `id`.
    fn has_qualifiers(&self, id: StateId, written: &[&Ty]) -> bool {
        let expected = self.chart.get_qualifiers(id, self.scope).iter();
        let expected = expected.map(|&holder| Some(self.chart.states[holder].ident));
        expected.eq(written.iter().map(|ty| ty.name.as_ref()))
    }

    /// Resolves `ty` to a state, or reports why it names none.
    pub(super) fn resolve_state(&mut self, ty: &'a Ty) -> Option<StateId> {
        let (qualifiers, inner) = ty.split_qualifiers();
        let candidates = self.find_candidates(ty);
        let Some(&id) = candidates.first() else {
            return self.report_unknown_state(inner);
        };
        let owner = &self.chart.enums[self.chart.states[id].of].decl.ident;
        let has_qualifiers = self.has_qualifiers(id, &qualifiers);
        if candidates.len() == 1 && has_qualifiers {
            // `Enum::Variant` in place of its struct: rustc reports that, and suggests the struct.
            let is_variant = inner.module.as_ref() == Some(owner);
            self.chart.incomplete |= is_variant;
            let written = &mut self.chart.states[id].written;
            if !is_variant
                && self.scope == ROOT_ENUM
                && !written.iter().any(|other| other.module == ty.module)
            {
                written.push(ty);
            }
            return Some(id);
        }

        let arguments = inner.inside("Region").unwrap_or(inner).format_arguments();
        let types: Vec<_> = (candidates.iter())
            .map(|&id| self.chart.format_type_with_arguments(id, &arguments))
            .collect();
        let mut help = format!("write {}", list(&types, "or"));
        let message = if has_qualifiers {
            if types[0] == types[1] {
                help =
                    "give one of their enums another module with `#[states(module = ..)]`".into();
            }
            format!("more than one state is named `{}`", ty.text())
        } else if qualifiers.is_empty() {
            format!(
                "`{owner}` is nested more than once, so `{}` must name its parent",
                ty.text()
            )
        } else if self.chart.get_qualifiers(id, self.scope).is_empty() {
            format!("`{owner}` is nested only once, so its states take no `In`")
        } else {
            format!(
                "`{}` does not name the parents of `{}`",
                ty.text(),
                inner.text()
            )
        };
        self.fail(ty, message, help)
    }

    /// Returns the state that was probably meant, if there is one, so that the checks can run.
    fn report_unknown_state(&mut self, ty: &Ty) -> Option<StateId> {
        let chart = &*self.chart;
        let message = format!(
            "`{}` is not a state of `{}`",
            ty.text(),
            chart.states[ROOT].ident
        );
        let inner = ty.inside("Region").unwrap_or(ty);
        let written = inner.name.as_ref().map(name).unwrap_or_default();
        let mut same_name = chart.enums.iter().filter(|of| of.decl.ident == written);
        let compound = same_name.next().map(|of| of.compound);
        if ty.is("Self") || compound == Some(ROOT) {
            let help = "name one state's struct; to leave from several states at once, nest them in a parent";
            return self.fail(ty, message, help);
        }
        if let Some(id) = compound {
            let help = format!(
                "`{written}` is an enum of states; the state that holds them is `{}`",
                chart.format_type(id)
            );
            self.errors.add(ty, message, help);
            let is_repeated = same_name.next().is_some();
            self.chart.incomplete |= is_repeated;
            return Some(id);
        }
        let names: Vec<_> = chart.states[1..]
            .iter()
            .map(|state| name(state.ident))
            .collect();
        let Some(id) = find_closest(&written, &names).map(|index| index + 1) else {
            let mut help = format_suggestion(&written, &names);
            if chart.decl.is_subchart {
                help += "; a subchart cannot name its parent's states, so end in a final state";
            }
            return self.fail(ty, message, help);
        };
        let state = &chart.states[id];
        let arguments = inner.format_arguments();
        let guess = if state.variant.is_some() && state.of == ROOT_ENUM {
            format!("{}{arguments}", names[id - 1])
        } else {
            chart.format_type_with_arguments(id, &arguments)
        };
        let is_repeated = !chart.enums[state.of].qualifiers.is_empty();
        self.chart.incomplete |= is_repeated;
        self.errors
            .add(ty, message, format!("did you mean `{guess}`?"));
        Some(id)
    }
}

/// Keeps only the `states` that satisfy `predicate`, unless none does. Returns whether any did.
fn retain_if_any(states: &mut Vec<StateId>, predicate: impl Fn(StateId) -> bool) -> bool {
    let has_match = states.iter().any(|&id| predicate(id));
    states.retain(|&id| !has_match || predicate(id));
    has_match
}
