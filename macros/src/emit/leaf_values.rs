//! Splits the user's nested enums into leaves for a step, and joins them again.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};

use super::{Emitter, number, respan, span_at};
use crate::model::{Kind, StateId};

impl Emitter<'_> {
    fn is_flat(&self) -> bool {
        self.chart.enums.len() == 1
    }

    /// The aliases that `enum_type` names.
    pub(super) fn emit_enum_aliases(&self) -> TokenStream {
        let params = self.generics.declare(quote!());
        let aliases = (1..self.chart.enums.len()).map(|of| {
            let (alias, path) = (format_ident!("__Enum{of}"), self.enum_path(of));
            quote!(type #alias #params = #path;)
        });
        aliases.collect()
    }

    /// The type of a leaf's value, and an impl of `ContainsEnum` for each enum.
    pub(super) fn emit_leaf_types(&self) -> TokenStream {
        let indexes = 0..self.chart.enums.len();
        let remembered = Vec::from_iter(self.chart.list_history_states());
        let impls = (indexes.clone()).map(|of| self.emit_contains_impl(of, &remembered));
        if self.is_flat() {
            return quote!(#(#impls)*);
        }
        let (params, bounds) = self.split_generics(quote!());
        let variants = indexes.clone().map(get_leaf_variant);
        let types = indexes.map(|of| self.enum_type(of));
        quote! {
            pub enum __LeafValue #params #bounds { #(#variants(#types)),* }
            #(#impls)*
        }
    }

    /// `<Self as ContainsEnum<..>>` for the enum at index `of`.
    fn emit_contains_path(&self, of: usize) -> TokenStream {
        let (private, key) = (&self.private, self.enum_key(of));
        quote!(<Self as #private::ContainsEnum<#key>>)
    }

    fn emit_contains_impl(&self, of: usize, remembered: &[StateId]) -> TokenStream {
        let Self { private, owner, .. } = self;
        let (ty, key) = (self.enum_type(of), self.enum_key(of));
        let states = &self.chart.enums[of].states;
        let (first, ids) = (number(states[0]), states.iter().copied().map(number));
        let id = if states[states.len() - 1] - states[0] < states.len() {
            quote!(#first + __variant)
        } else {
            quote!([#(#ids),*][__variant])
        };
        let variant = get_leaf_variant(of);
        let (leaf_value, value) = if self.is_flat() {
            (quote!(__value), quote!(#private::Some(__leaf)))
        } else {
            let value = quote!(match __leaf { __LeafValue::#variant(__value) => #private::Some(__value), _ => #private::None });
            (quote!(__LeafValue::#variant(__value)), value)
        };
        let (find, walks) = (self.emit_find(of), self.emit_walks(of));
        let clone =
            (!remembered.is_empty() && self.is_valid).then(|| self.emit_clone(of, remembered));
        let (params, bounds) = self.split_generics(quote!());
        quote! {
            impl #params #private::ContainsEnum<#key> for #owner #bounds {
                type Enum = #ty;
                #[inline]
                fn id(__variant: #private::Id) -> #private::Id { #id }
                #[inline]
                fn find_enum(&self) -> #private::Option<&#ty> { #find }
                #[inline]
                fn leaf_value(__value: #ty) -> Self::LeafValue { #leaf_value }
                #[inline]
                fn value(__leaf: Self::LeafValue) -> #private::Option<#ty> { #value }
                #walks
                #clone
            }
        }
    }

    fn emit_find(&self, of: usize) -> TokenStream {
        let private = &self.private;
        let Some((holder, variant, field)) = self.chart.enums[of].holder else {
            return quote!(#private::Some(self));
        };
        let (contains, ty) = (self.emit_contains_path(holder), self.enum_type(holder));
        let (variant, field) = (
            &self.chart.enums[holder].decl.variants[variant].ident,
            number(field),
        );
        quote! {
            match #contains::find_enum(self) {
                #private::Some(#ty::#variant { #field: __inner, .. }) => #private::Some(__inner),
                _ => #private::None,
            }
        }
    }

    /// For each enum that a nested or parallel state holds, a binding and its `ContainsEnum` impl.
    fn list_inner_enums(&self, id: StateId) -> (Vec<Ident>, Vec<TokenStream>) {
        let states = &self.chart.states;
        let count = match states[id].kind {
            Kind::Parallel => usize::MAX,
            _ => 1,
        };
        let enums = states[id].children.iter().take(count);
        (enums.map(|&child| states[child].of))
            .map(|of| (format_ident!("__inner{of}"), self.emit_contains_path(of)))
            .unzip()
    }

    /// Lists the leaves of an enum that holds others, splits it into them, and joins them.
    fn emit_walks(&self, of: usize) -> Option<TokenStream> {
        let (private, ty) = (&self.private, self.enum_type(of));
        let (mut list, mut split, mut join) = (Vec::new(), Vec::new(), Vec::new());
        let states = self.chart.enums[of].states.iter();
        for &id in states.filter(|&&id| !self.chart.states[id].is_leaf()) {
            let (state, (inner, contains)) = (&self.chart.states[id], self.list_inner_enums(id));
            let (variant, first, last) = (state.ident, number(id), number(state.end - 1));
            list.push(quote!(#ty::#variant(#(#inner,)* ..) => { #(#contains::list_enum(#inner, __ids);)* }));
            split.push(quote!(#ty::#variant(#(#inner,)* ..) => { #(#contains::split_enum(#inner, __leaves);)* }));
            if self.is_valid {
                join.push(quote!(#first..=#last => #private::Some(#ty::#variant(#(#contains::join_enum(__leaves)?),*)),));
            }
        }
        list.first()?;
        let contains = self.emit_contains_path(of);
        let leaves = quote!(&mut [#private::Leaf<Self>]);
        let slot = number(self.slots.first_slots[self.chart.enums[of].states[0]]);
        Some(quote! {
            #[inline(always)]
            fn list_enum(__value: &#ty, __ids: &mut [#private::Id]) {
                match __value { #(#list)* __leaf => #contains::list_leaf(__leaf, __ids) }
            }
            #[inline(always)]
            fn split_enum(__value: #ty, __leaves: #leaves) {
                match __value { #(#split)* __leaf => #contains::split_leaf(__leaf, __leaves) }
            }
            #[inline(always)]
            fn join_enum(__leaves: #leaves) -> #private::Option<#ty> {
                match __leaves[#slot].id { #(#join)* _ => #contains::join_leaf(__leaves) }
            }
        })
    }

    /// Clones only the variants that can be active with a `remembered` state, so that the others
    /// may hold anything.
    fn emit_clone(&self, of: usize, remembered: &[StateId]) -> TokenStream {
        let (chart, private, ty) = (self.chart, &self.private, self.enum_type(of));
        let is_recorded =
            |&&id: &&StateId| (remembered.iter()).any(|&owner| chart.are_compatible(owner, id));
        let arms = chart.enums[of].states.iter().filter(is_recorded).map(|&id| {
            let (state, variant) = (&chart.states[id], chart.states[id].ident);
            if !state.is_leaf() {
                let (inner, contains) = self.list_inner_enums(id);
                return quote!(#ty::#variant(#(#inner),*) => #ty::#variant(#(#contains::clone_enum(#inner)),*),);
            }
            let fields = state.variant.iter().flat_map(|(_, decl)| &decl.fields).enumerate();
            let (patterns, values): (Vec<_>, Vec<_>) = fields
                .map(|(index, field)| {
                    let (member, local) = (&field.member, format_ident!("__field{index}", span = span_at(&field.ty)));
                    let clone = respan(quote!(#private::clone_for_history(#local)), &field.ty);
                    (quote!(#member: #local), quote!(#member: #clone))
                })
                .unzip();
            quote!(#ty::#variant { #(#patterns),* } => #ty::#variant { #(#values),* },)
        });
        quote! {
            fn clone_enum(__value: &#ty) -> #ty {
                match __value { #(#arms)* _ => #private::miscompiled() }
            }
        }
    }

    /// The items of `Workflow` that handle leaves.
    pub(super) fn emit_leaf_fns(&self) -> TokenStream {
        let Self { krate, private, .. } = self;
        let contains = self.emit_contains_path(0);
        let leaf_value = if self.is_flat() {
            quote!(Self)
        } else {
            let arguments = self.generics.apply(quote!());
            quote!(__LeafValue #arguments)
        };
        let nested_items = (!self.is_flat()).then(|| {
            let implicit = self.analysis.list_default_entered_leaves().into_iter();
            let defaults = implicit.map(|leaf| self.emit_default_leaf(leaf));
            quote! {
                fn clone_recorded(&self) -> Self { #contains::clone_enum(self) }
                #[inline]
                fn implicit(__state: #private::Id) -> Self::LeafValue {
                    match __state { #(#defaults)* _ => #private::miscompiled() }
                }
            }
        });
        let (leaves, slot_count) = (
            quote!(&mut [#private::Leaf<Self>]),
            number(self.slots.slot_count),
        );
        quote! {
            type LeafValue = #leaf_value;
            type SlotCount = #private::SlotCount<#slot_count>;
            #[inline]
            fn top(&self) -> #private::Id { #contains::id(#krate::States::variant(self)) }
            #[inline(always)]
            fn list_leaves(&self, __ids: &mut [#private::Id]) { #contains::list_enum(self, __ids) }
            #[inline(always)]
            fn split(self, __leaves: #leaves) { #contains::split_enum(self, __leaves) }
            #[inline(always)]
            fn join(__leaves: #leaves) -> #private::Option<Self> { #contains::join_enum(__leaves) }
            #nested_items
        }
    }

    /// The `LeafValue` of the leaf `id`, which has no fields, within an impl for the workflow.
    pub(super) fn emit_unit_leaf_value(&self, id: StateId) -> TokenStream {
        let state = &self.chart.states[id];
        let variant = state.ident;
        if self.is_flat() {
            return quote!(Self::#variant {});
        }
        let (wrapper, ty) = (get_leaf_variant(state.of), self.enum_type(state.of));
        quote!(__LeafValue::#wrapper { 0: #ty::#variant {} })
    }

    fn emit_default_leaf(&self, id: StateId) -> Option<TokenStream> {
        let (state, private) = (&self.chart.states[id], &self.private);
        let (_, decl) = state.variant.filter(|_| self.is_valid)?;
        let (id, wrapper) = (number(id), get_leaf_variant(state.of));
        let (ty, variant) = (self.enum_type(state.of), state.ident);
        let fields = decl.fields.iter().map(|field| {
            let member = &field.member;
            quote_spanned!(span_at(&field.ty)=> #member: { use #private::implicit; implicit() })
        });
        Some(quote!(#id => __LeafValue::#wrapper(#ty::#variant { #(#fields),* }),))
    }
}

/// The variant of `__LeafValue` for the enum at index `of`.
fn get_leaf_variant(of: usize) -> Ident {
    format_ident!("E{of}")
}
