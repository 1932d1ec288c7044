//! What a subchart exports, and how its parent calls it.
//!
//! The parent may be in another crate and has none of the subchart's imports, so everything goes
//! through the subchart's enum: types as associated types, and functions as public hidden items.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{Ident, Type};

use super::{Emitter, number, or_unit, respan, respan_ident, span_at, span_at_ident};
use crate::model::{Argument, Call, EnumId, ROOT_ENUM, StateId};
use crate::parse::{FieldPath, FnDecl, Param, PassMode, Ty};

impl Emitter<'_> {
    /// The impls of a `#[subchart]` block.
    pub(super) fn emit_subchart_impls(&self) -> TokenStream {
        let Self {
            private,
            owner,
            chart,
            ..
        } = self;
        let (params, bounds) = self.split_generics(quote!());
        let options = &chart.decl.options;
        let (context, services) = (
            or_unit(options.context.as_ref()),
            or_unit(options.services.as_ref()),
        );
        let types = chart.decl.exported_types.iter().enumerate().map(|(index, ty)| {
            let index = number(index);
            let definition = quote_spanned!(span_at(ty)=> type Type = #ty;);
            quote!(impl #params #private::ExportedType<#index> for #owner #bounds { #definition })
        });
        quote! {
            impl #params #private::Subchart for #owner #bounds {
                type Context = #context;
                type Services = #services;
            }
            #(#types)*
        }
    }

    /// For each subchart that this block nests directly, the constants that convert the block's
    /// context and services to the subchart's. A type error is thus reported once, on its state.
    pub(super) fn emit_projections(&self) -> TokenStream {
        let Self {
            krate,
            private,
            owner,
            chart,
            ..
        } = self;
        let own = match chart.decl.is_subchart {
            true => quote!(<Self as #private::Subchart>),
            false => quote!(<Self as #krate::Workflow>),
        };
        let subcharts =
            (1..chart.enums.len()).filter(|&id| self.is_valid && chart.list_subcharts(id).eq([id]));
        let constants = subcharts.filter_map(|id| {
            let (_, variant) = chart.states[chart.find_holder(id)?].variant?;
            let (options, path) = (chart.get_options(id), self.enum_path(id));
            let subchart = quote!(<#path as #private::Subchart>);
            let context = options.context.as_ref().map(|ty| {
                let ident = get_projection_ident("CONTEXT", id);
                let value = self.emit_context_projection(ty, variant.nesting.context.as_ref(), &variant.ident, &subchart);
                quote!(#[doc(hidden)] pub const #ident: #private::ContextProjection<#own::Context, #subchart::Context> = #value;)
            });
            let ident = get_projection_ident("SERVICES", id);
            let services = self.emit_services_projection(options.services.as_ref(), variant.nesting.services.as_ref(), &variant.ident, &subchart);
            Some(quote! {
                #context
                #[doc(hidden)]
                pub const #ident: fn(&#private::Arc<#own::Services>) -> #private::Arc<#subchart::Services> = |__services| #services;
            })
        });
        let constants: TokenStream = constants.collect();
        if constants.is_empty() {
            return constants;
        }
        let (params, bounds) = self.split_generics(quote!());
        quote!(impl #params #owner #bounds { #constants })
    }

    /// A trait object is reached by coercion, and any other `declared` type must match exactly.
    fn emit_context_projection(
        &self,
        declared: &Ty,
        field: Option<&FieldPath>,
        holder: &Ident,
        subchart: &TokenStream,
    ) -> TokenStream {
        let private = &self.private;
        let location = field.map_or_else(|| holder.to_token_stream(), ToTokens::to_token_stream);
        let field = field.map(|field| quote!(.#field));
        let [get, get_mut] = [
            (quote!(as_context), quote!(&)),
            (quote!(as_context_mut), quote!(&mut)),
        ]
        .map(|(method, borrow)| {
            let reference = quote!(#borrow (*__context) #field);
            let value = match declared.syntax {
                Type::TraitObject(_) => reference,
                _ => quote!(#private::ProvideContext::<#subchart::Context>::#method(#reference)),
            };
            respan_recursively(quote!(|__context| #value), &location)
        });
        quote!(#private::ContextProjection { get: #get, get_mut: #get_mut })
    }

    /// An expression that converts `__services`.
    fn emit_services_projection(
        &self,
        declared: Option<&Ty>,
        field: Option<&FieldPath>,
        holder: &Ident,
        subchart: &TokenStream,
    ) -> TokenStream {
        let private = &self.private;
        let convert = quote!(#private::ProvideServices::<#subchart::Services>::to_services);
        match (declared.map(|ty| &ty.syntax), field) {
            (None, _) => quote!(#private::Arc::new(())),
            (Some(_), Some(field)) => {
                respan_recursively(quote!(#convert(&__services.#field)), field)
            }
            // The block keeps the coercion from being inferred as the type of the clone.
            (Some(Type::TraitObject(_)), None) => respan_recursively(
                quote!({ let __all = #private::Arc::clone(__services); __all }),
                holder,
            ),
            (Some(_), None) => respan_recursively(quote!(#convert(__services)), holder),
        }
    }

    /// The path of a user's function.
    pub(super) fn emit_function_path(&self, function: &FnDecl) -> TokenStream {
        let (ident, owner) = (respan_ident(&function.declared_ident), self.owner);
        let span = ident.span();
        if let (ROOT_ENUM, Some(owner)) = (function.scope, owner.get_ident()) {
            let mut owner = owner.clone();
            owner.set_span(span);
            return quote_spanned!(span=> #owner::#ident);
        }
        let owner = self.enum_path(function.scope);
        match function.scope {
            ROOT_ENUM => respan(quote!(#owner::#ident), &span),
            _ => respan(quote!(<#owner>::#ident), &span),
        }
    }

    /// A call of a user's function. The `arguments` have the workflow's types, and are converted for a
    /// subchart. The context is passed as a reference, and cloned here if its parameter is a value.
    pub(super) fn call_function(&self, call: &Call, arguments: &[TokenStream]) -> TokenStream {
        let (path, scope) = (self.emit_function_path(call.function), call.function.scope);
        let arguments =
            (call.arguments.iter().zip(arguments)).map(|(&(argument, param), value)| {
                self.convert_argument(scope, argument, param, value.clone())
            });
        quote_spanned!(span_at_ident(&call.function.ident)=> #path(#(#arguments),*))
    }

    fn convert_argument(
        &self,
        scope: EnumId,
        argument: Argument,
        param: &Param,
        value: TokenStream,
    ) -> TokenStream {
        let Self { krate, private, .. } = self;
        let list_projections = |kind| self.list_projections(kind, scope).into_iter();
        let is_value = param.pass_mode == PassMode::Value;
        match argument {
            // A reference is unwrapped by deref coercion.
            Argument::State(_) if is_value => {
                let qualifiers = self.chart.enums[scope].qualifiers.iter();
                qualifiers.fold(value, |value, _| quote!(#krate::In::into_inner(#value)))
            }
            Argument::Context => {
                let field = format_ident!(
                    "{}",
                    if param.pass_mode == PassMode::Mut {
                        "get_mut"
                    } else {
                        "get"
                    }
                );
                let reference = list_projections("CONTEXT").fold(
                    value,
                    |value, projection| quote!((#projection.#field)(#value)),
                );
                match is_value {
                    true => {
                        quote_spanned!(span_at(&param.written)=> ::core::clone::Clone::clone(#reference))
                    }
                    false => reference,
                }
            }
            Argument::Io if scope != ROOT_ENUM => {
                let io = list_projections("SERVICES").fold(
                    value,
                    |io, projection| quote!(#private::project_io(&#io, #projection)),
                );
                if is_value { io } else { quote!(&#io) }
            }
            _ => value,
        }
    }

    /// The paths of the constants that lead from the workflow to the subchart `scope`, outermost first.
    fn list_projections(&self, kind: &str, scope: EnumId) -> Vec<TokenStream> {
        let mut subcharts: Vec<_> = self
            .chart
            .list_subcharts(scope)
            .chain([ROOT_ENUM])
            .collect();
        subcharts.reverse();
        let projections = subcharts.array_windows().map(|&[outer, inner]| {
            let (path, ident) = (
                self.enum_path(outer),
                get_projection_ident(kind, inner - outer),
            );
            quote!(<#path>::#ident)
        });
        projections.collect()
    }

    /// Converts `target`, which `function` has returned, to the workflow's types.
    pub(super) fn emit_qualified_target(
        &self,
        function: &FnDecl,
        target: impl ToTokens,
    ) -> TokenStream {
        let private = &self.private;
        let qualifiers = self.chart.enums[function.scope].qualifiers.iter();
        qualifiers.rfold(target.into_token_stream(), |target, &holder| {
            let parent = self.emit_struct_type(holder);
            quote!(#private::Qualify::<#parent>::qualify(#target))
        })
    }

    /// The struct of the state `id`, named through its enum and without any `In`.
    fn emit_struct_type(&self, id: StateId) -> TokenStream {
        let Self {
            krate,
            private,
            owner,
            ..
        } = self;
        let (of, index) = (
            self.enum_path(self.chart.states[id].of),
            self.emit_state_index(id, private),
        );
        match self.chart.states[id].variant {
            Some(_) => quote!(<#of as #private::Variant<#index, #owner>>::State),
            None => quote!(#krate::Region<#of>),
        }
    }

    /// The type of the state `id`, named through its enum.
    pub(super) fn emit_qualified_type(&self, id: StateId) -> TokenStream {
        let krate = self.krate;
        let qualifiers = self.chart.enums[self.chart.states[id].of].qualifiers.iter();
        qualifiers.rfold(self.emit_struct_type(id), |inner, &holder| {
            let parent = self.emit_struct_type(holder);
            quote!(#krate::In<#parent, #inner>)
        })
    }

    /// Pairs `key`, the key of the enum `id`, with each parent that its states are qualified by.
    pub(super) fn emit_qualified_key(&self, id: EnumId, key: TokenStream) -> TokenStream {
        self.chart.enums[id]
            .qualifiers
            .iter()
            .rfold(key, |key, &holder| {
                let parent = self.emit_struct_type(holder);
                quote!((#parent, #key))
            })
    }
}

/// `offset` is the subchart's ID relative to the enum that declares the constant.
fn get_projection_ident(kind: &str, offset: EnumId) -> Ident {
    format_ident!("__{kind}_{offset}")
}

/// [`respan`] for the tokens in groups too.
fn respan_recursively(code: TokenStream, to: &impl ToTokens) -> TokenStream {
    let tokens = code.into_iter().map(|token| match token {
        proc_macro2::TokenTree::Group(group) => {
            proc_macro2::Group::new(group.delimiter(), respan_recursively(group.stream(), to))
                .into()
        }
        token => token,
    });
    respan(tokens.collect::<TokenStream>(), to)
}
