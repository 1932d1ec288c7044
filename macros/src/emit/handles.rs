//! The typed handle, and the enums of handles that calls return.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};

use super::{Emitter, number, respan, span_at_ident};
use crate::model::{ROOT, TargetEnum};

impl Emitter<'_> {
    pub(super) fn emit_handle_types(&self) -> TokenStream {
        let Self {
            krate,
            private,
            owner,
            vis,
            ..
        } = self;
        let title = self.chart.states[ROOT].ident;
        let (handle, machine, run) = (
            &self.handle_ident,
            self.generated_ident("Machine"),
            self.generated_ident("Run"),
        );
        let (params, bounds) = self.split_generics(quote!(__S, __D));
        let declaration = if self.generics.is_empty() {
            quote!(#vis struct #handle<S, D>(#krate::At<S, D>);)
        } else {
            // Naming the enum gives each impl for the handle the enum's implied bounds, such as `T: 'a`.
            quote!(#vis struct #handle #params(#krate::At<__S, __D>, #private::PhantomData<fn() -> #owner>) #bounds;)
        };
        let declaration = respan(declaration, owner);
        let (alias_params, enum_params) = (
            self.generics.declare(quote!(__S)),
            self.generics.declare(quote!(__D)),
        );
        let machine_type = self.handle_type(quote!(__S), quote!(#krate::Snapshot<#owner>));
        let run_type = self.handle_type(quote!(__S), quote!(<#owner as #private::Durable>::Run));
        let handle_doc = format!(
            "A `{title}` that is known to be in the state `S`: [`{machine}`] in memory, [`{run}`] in the engine.\n\n\
             Each event is a method that exists only where the event is legal. The rest comes through `Deref`."
        );
        let machine_doc = format!("A `{title}` in memory, in the state `S`.");
        let run_doc = format!("A durable run of `{title}`, in the state `S`.");
        let allow = quote!(#[allow(dead_code, private_bounds, private_interfaces, unreachable_pub, clippy::all, clippy::pedantic)]);
        let enums = self.routes.target_enums.iter().filter_map(|target_enum| {
            let (name, doc) = (
                self.generated_ident(target_enum.name.as_ref()?),
                format!("The handle of {}.", target_enum.purpose),
            );
            let variants = target_enum.target_states.iter().map(|&target| {
                let variant = self.get_target_variant(target);
                let ty = self.state_handle_type(target);
                let doc = format!("In `{}`.", self.chart.states[target].path);
                quote!(#[doc = #doc] #variant(#ty))
            });
            Some(quote!(#[doc = #doc] #allow #vis enum #name #enum_params #bounds { #(#variants),* }))
        });
        quote! {
            #[doc = #handle_doc]
            #allow
            #declaration
            #[doc = #machine_doc]
            #allow
            #vis type #machine #alias_params = #machine_type;
            #[doc = #run_doc]
            #allow
            #vis type #run #alias_params = #run_type;
            #(#enums)*
        }
    }

    /// The handle of `state` for `driver`.
    pub(super) fn handle_type(&self, state: impl ToTokens, driver: impl ToTokens) -> TokenStream {
        let handle = &self.handle_ident;
        if self.generics.is_empty() {
            return quote!(#handle<#state, #driver>);
        }
        let arguments = self.generics.apply(quote!(#state, #driver));
        quote!(#handle #arguments)
    }

    fn get_target_variant(&self, target: usize) -> syn::Ident {
        format_ident!(
            "{}",
            self.chart.format_unique_name(target),
            span = span_at_ident(self.chart.states[target].ident)
        )
    }

    /// The type of a target enum, or of its only handle, for the driver `__D`.
    pub(super) fn target_enum_type(&self, target_enum: usize) -> TokenStream {
        let TargetEnum {
            name,
            target_states,
            ..
        } = &self.routes.target_enums[target_enum];
        if let Some(name) = name.as_ref().map(|name| self.generated_ident(name)) {
            let arguments = self.generics.apply(quote!(__D));
            return quote!(#name #arguments);
        }
        self.state_handle_type(target_states[0]).clone()
    }

    pub(super) fn emit_handle_impls(&self) -> TokenStream {
        let Self {
            krate,
            private,
            owner,
            ..
        } = self;
        let handle = self.handle_type(quote!(__S), quote!(__D));
        let machine = self.handle_type(quote!(__S), quote!(#krate::Snapshot<#owner>));
        let other_handle = self.handle_type(quote!(__T), quote!(__D));
        let target_enums = self
            .routes
            .target_enums
            .iter()
            .map(|target_enum| self.emit_target_enum_impls(target_enum));
        let (constructor, views) = (self.emit_constructor(), self.emit_region_views());
        let (params, bounds) = self.split_generics(quote!(__S, __D));
        let machine_params = self.generics.declare(quote!(__S));
        let is_driver = quote!(__D: #krate::Driver<Workflow = #owner>);
        let handle_bounds = quote!(#bounds __S: #krate::StateOf<#owner>, #is_driver);
        // Where `CloneState` is unknown, as in generic code, a call falls through to `At::state`.
        let state = self.emit_unless_shadowed(
            "state",
            quote! {
                /// A copy of the state's data.
                #[must_use]
                pub fn state(&self) -> __S { self.0.clone_state() }
            },
        );
        let into_state = self.emit_unless_shadowed(
            "into_state",
            quote! {
                /// Ends the machine and moves its state out. The context and other regions are dropped.
                #[must_use]
                pub fn into_state(self) -> __S { self.0.into_parts().0 }
            },
        );
        let into_parts = self.emit_unless_shadowed("into_parts", quote! {
            /// Ends the machine and moves its state and context out. Other regions are dropped.
            #[must_use]
            pub fn into_parts(self) -> (__S, <#owner as #krate::Workflow>::Context) { self.0.into_parts() }
        });
        let wrap = if self.generics.is_empty() {
            quote!(Self)
        } else {
            quote!(|__at| Self(__at, #private::PhantomData))
        };
        quote! {
            impl #params ::core::ops::Deref for #handle #bounds {
                type Target = #krate::At<__S, __D>;
                #[inline]
                fn deref(&self) -> &Self::Target { &self.0 }
            }
            impl #params ::core::fmt::Debug for #handle #bounds __D: #krate::Driver {
                fn fmt(&self, __f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    ::core::fmt::Debug::fmt(&self.0, __f)
                }
            }
            impl #params #private::FromDriver<__D> for #handle #handle_bounds {
                #[inline]
                fn try_from_driver(__driver: __D) -> #private::Result<Self, __D> { #krate::At::check(__driver).map(#wrap) }
                #[inline]
                fn into_driver(self) -> __D { self.0.driver }
            }
            impl #params #private::Handle for #handle #handle_bounds {
                type Driver = __D;
                type State = __S;
            }
            impl #params #handle #handle_bounds {
                /// The handle of another state that is active too: one around this one, within it,
                /// or in another region.
                ///
                /// # Errors
                /// Returns this handle if that state is not active.
                pub fn at<__T: #krate::StateOf<#owner>>(self) -> #private::Result<#other_handle, Self> {
                    #private::refocus(self)
                }
            }
            impl #params #handle #bounds __S: #private::CloneState<#owner>, #is_driver { #state }
            impl #machine_params #machine #bounds __S: #krate::StateOf<#owner> {
                /// The snapshot of this machine.
                #[inline]
                #[must_use]
                pub fn into_snapshot(self) -> #krate::Snapshot<#owner> { self.0.driver }
                #into_state
                #into_parts
            }
            #constructor
            #views
            #(#target_enums)*
        }
    }

    /// `method`, unless an event has its `name`, as `allow(shadowing)` permits.
    pub(super) fn emit_unless_shadowed(
        &self,
        name: &str,
        method: TokenStream,
    ) -> Option<TokenStream> {
        (self.chart.events.iter().all(|event| event.ident != name)).then_some(method)
    }

    fn emit_constructor(&self) -> TokenStream {
        let Self {
            krate,
            private,
            owner,
            ..
        } = self;
        let start = self.state_type(self.chart.start());
        let (params, bounds) = self.split_generics(quote!());
        let start_type = self.emit_start_parameter_type();
        let (parameter, context) = match &self.chart.decl.options.context {
            Some(ty) => (quote!(context: #ty,), quote!(context)),
            None => (quote!(), quote!(())),
        };
        let snapshot = quote!(#krate::Snapshot<#owner>);
        let handle = self.handle_type(&start, &snapshot);

        let started = quote!(<#owner as #krate::Workflow>::Started<#snapshot>);
        let (output, fallibility) = if self.routes.is_start_fallible {
            (
                quote!(#private::Result<#started, #krate::Refused>),
                quote!(Fallible),
            )
        } else {
            (started, quote!(Infallible))
        };
        quote! {
            impl #params #handle #bounds {
                /// Starts a machine in memory.
                pub fn new(#parameter start: #start_type) -> #output {
                    let __started = <#snapshot>::start(#context, start).map(#private::expect_handle);
                    <#private::#fallibility as #private::Fallibility>::result(__started)
                }
            }
        }
    }

    fn emit_target_enum_impls(&self, target_enum: &TargetEnum) -> Option<TokenStream> {
        let Self {
            krate,
            private,
            owner,
            ..
        } = self;
        let (name, focus) = (
            self.generated_ident(target_enum.name.as_ref()?),
            number(target_enum.focus),
        );
        let variants: Vec<_> = target_enum
            .target_states
            .iter()
            .map(|&target| self.get_target_variant(target))
            .collect();
        let ranges = target_enum.target_states.iter().map(|&target| {
            match (number(target), self.chart.states[target].end - 1) {
                (first, last) if last == target => quote!(#first),
                (first, last) => quote!(#first..=#last),
            }
        });
        let target_states = target_enum
            .target_states
            .iter()
            .map(|&target| number(target));
        let handle = &self.handle_ident;
        let (params, bounds) = self.split_generics(quote!(__D));
        let arguments = self.generics.apply(quote!(__D));
        let (ty, is_driver) = (
            quote!(#name #arguments),
            quote!(__D: #krate::Driver<Workflow = #owner>),
        );
        let machine_params = self.generics.declare(quote!());
        let machine_arguments = self.generics.apply(quote!(#krate::Snapshot<#owner>));
        let token = (self.is_stored() && !target_enum.is_local).then(|| quote! {
            impl #params #ty #bounds #is_driver + #private::Visits {
                /// The token of the handle within.
                #[must_use]
                pub fn token(&self) -> __D::Token { #private::token_among::<__D>(self, #focus, &[#(#target_states),*]) }
            }
        });
        // rustc checks one pattern with many alternatives much faster than as many arms.
        let fields = quote!((#handle(__rail::At { driver: __driver, .. }, ..)));
        let pattern = quote!(#(Self::#variants #fields)|*);
        let construction = quote!({ 0: __expect(__driver) });
        Some(quote! {
            impl #params #private::FromDriver<__D> for #ty #bounds #is_driver {
                #[inline]
                fn try_from_driver(__driver: __D) -> #private::Result<Self, __D> {
                    #private::Ok(match #private::nearest_leaf(&__driver, #focus) {
                        #(#ranges => Self::#variants #construction,)*
                        _ => return #private::Err(__driver),
                    })
                }
                #[inline]
                fn into_driver(self) -> __D { match self { #pattern => __driver } }
            }
            impl #machine_params #name #machine_arguments #bounds {
                /// The snapshot of this machine.
                #[must_use]
                pub fn into_snapshot(self) -> #krate::Snapshot<#owner> { #private::FromDriver::into_driver(self) }
            }
            #token
            impl #params ::core::ops::Deref for #ty #bounds {
                type Target = __D;
                fn deref(&self) -> &__D { match self { #pattern => __driver } }
            }
            impl #params ::core::fmt::Debug for #ty #bounds __D: #krate::Driver {
                fn fmt(&self, __f: &mut __rail::Formatter<'_>) -> __rail::FormatResult { __rail::format_driver::<__D>(self, __f) }
            }
        })
    }

    /// `region::<E>()` on the handle of each parallel state.
    fn emit_region_views(&self) -> Option<TokenStream> {
        let Self { private, chart, .. } = self;
        self.routes.views.first()?;
        let handle = self.handle_type(quote!(__S), quote!(__D));
        let (params, bounds) = self.split_generics(quote!(__S, __D));
        let impls = self.routes.views.iter().map(|&(region, target_enum)| {
            let (parallel, of) = (self.state_type(chart.states[region].parent), self.enum_type(chart.states[region].of));
            let view = self.target_enum_type(target_enum);
            let (params, handle) = (self.generics.declare(quote!(__D)), self.handle_type(&parallel, quote!(__D)));
            quote!(impl #params __HasRegion<#parallel, #of> for #handle #bounds { type View = #view; })
        });
        Some(quote! {
            #[diagnostic::on_unimplemented(message = "`{__E}` is not a region of `{__S}`")]
            pub trait __HasRegion<__S, __E> { type View; }
            #(#impls)*
            impl #params #handle #bounds Self: #private::FromDriver<__D> {
                /// The handle of the state that one region of this parallel state is in.
                pub fn region<__E>(self) -> <Self as __HasRegion<__S, __E>>::View
                where
                    Self: __HasRegion<__S, __E, View: #private::FromDriver<__D>>,
                {
                    #private::expect_handle(#private::FromDriver::into_driver(self))
                }
            }
        })
    }
}
