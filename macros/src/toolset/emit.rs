//! Writes a struct of arguments for each tool, and the implementation of `Toolset`.

use std::time::Duration;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Ident, Path, Type};

use super::parse::{Parameter, ToolDecl, ToolsetDecl, peel_type};
use crate::parse::{Setting, name};

pub fn emit_toolset(toolset: &ToolsetDecl) -> TokenStream {
    let ToolsetDecl {
        block,
        krate,
        services,
        tools,
    } = toolset;
    let (owner, support) = (&block.self_ty, quote!(#krate::agent::function_tool));
    let (impl_generics, _, where_clause) = block.generics.split_for_impl();
    let services = services
        .as_ref()
        .map_or_else(|| quote!(()), ToTokens::to_token_stream);
    let structs = tools.iter().map(|tool| emit_argument_struct(tool, krate));
    let definitions = tools.iter().map(|tool| emit_definition(tool, krate));
    let calls = tools.iter().map(|tool| emit_call(tool, krate));
    quote! {
        #block

        const _: () = {
            #(#structs)*

            #[automatically_derived]
            #[#krate::llm::async_trait]
            impl #impl_generics #krate::agent::Toolset for #owner #where_clause {
                type Services = #services;

                #[allow(unused_mut)]
                async fn list_tools(&self) -> #krate::EffectResult<::std::vec::Vec<#krate::agent::Tool>> {
                    static TOOLS: ::std::sync::OnceLock<::std::vec::Vec<#krate::agent::Tool>> = ::std::sync::OnceLock::new();
                    let __tools = TOOLS.get_or_init(|| {
                        let mut __tools = ::std::vec::Vec::new();
                        #(#definitions)*
                        __tools
                    });
                    ::core::result::Result::Ok(::core::clone::Clone::clone(__tools))
                }

                #[allow(unreachable_code, unused_imports, unused_variables)]
                async fn call_tool(
                    &self,
                    __name: &str,
                    __arguments: #support::Value,
                    __io: #krate::Io<Self::Services>,
                ) -> #krate::EffectResult<#krate::agent::ToolOutput> {
                    use #support::IntoToolResult as _;
                    match __name {
                        #(#calls)*
                        _ => ::core::result::Result::Err(#support::build_unknown_tool_error(__name)),
                    }
                }
            }
        };
    }
}

fn get_struct_ident(tool: &ToolDecl) -> Ident {
    format_ident!(
        "__Arguments_{}",
        name(&tool.ident),
        span = Span::call_site()
    )
}

fn emit_argument_struct(tool: &ToolDecl, krate: &Path) -> TokenStream {
    let (cfgs, ident) = (&tool.cfgs, get_struct_ident(tool));
    let serde = quote!(#krate::serde);
    let schemars = quote!(#krate::agent::function_tool::schemars);
    let (serde_path, schemars_path) = (serde.to_string(), schemars.to_string());
    let fields = tool
        .parameters
        .iter()
        .filter_map(|parameter| match parameter {
            Parameter::Argument {
                attributes,
                ident,
                ty,
            } => Some(quote!(#(#attributes)* #ident: #ty)),
            _ => None,
        });
    quote! {
        #(#cfgs)*
        #[derive(#serde::Deserialize, #schemars::JsonSchema)]
        #[serde(crate = #serde_path, deny_unknown_fields)]
        #[schemars(crate = #schemars_path)]
        #[allow(non_camel_case_types)]
        struct #ident { #(#fields),* }
    }
}

/// A statement that appends the tool to `__tools`.
fn emit_definition(tool: &ToolDecl, krate: &Path) -> TokenStream {
    let ToolDecl {
        cfgs,
        docs,
        options,
        ..
    } = tool;
    let (tool_name, arguments) = (name(&tool.ident), get_struct_ident(tool));
    let harmless = options.harmless.map(|()| quote!(.harmless()));
    let approval = options
        .needs_approval
        .map(|()| quote!(.needs_approval(true)));
    let timeout = options.timeout.iter().map(emit_duration);
    let retry = options.retry.as_ref().map(|retry| {
        let (attempts, backoff) = (&retry.attempts, emit_duration(&retry.backoff));
        let max_backoff = retry.max_backoff.iter().map(emit_duration);
        quote!(.retry(#krate::agent::ToolRetry::new(#attempts).backoff(#backoff) #(.max_backoff(#max_backoff))*))
    });
    quote! {
        #(#cfgs)*
        __tools.push(
            #krate::agent::function_tool::define_tool::<#arguments>(#tool_name, &[#(#docs),*])
                #harmless #approval #(.timeout(#timeout))* #retry
        );
    }
}

fn emit_duration(setting: &Setting<Duration>) -> TokenStream {
    match setting {
        Setting::Constant(constant) => constant.expression.to_token_stream(),
        Setting::Literal(duration) => {
            let (seconds, nanoseconds) = (duration.as_secs(), duration.subsec_nanos());
            quote!(::core::time::Duration::new(#seconds, #nanoseconds))
        }
    }
}

/// The match arm that calls the tool's function.
fn emit_call(tool: &ToolDecl, krate: &Path) -> TokenStream {
    let ToolDecl { cfgs, ident, .. } = tool;
    let (tool_name, arguments) = (name(ident), get_struct_ident(tool));
    let support = quote!(#krate::agent::function_tool);
    let locate = |tokens: &dyn Spanned| Span::call_site().located_at(tokens.span());
    let values = tool.parameters.iter().map(|parameter| match parameter {
        Parameter::Receiver => quote!(self),
        Parameter::Argument { ident, .. } => quote!(__arguments.#ident),
        Parameter::Io(ty) if matches!(peel_type(ty), Type::Reference(_)) => {
            quote_spanned!(locate(ty)=> &__io)
        }
        Parameter::Io(ty) => quote_spanned!(locate(ty)=> ::core::clone::Clone::clone(&__io)),
    });
    let wait = tool.is_async.then(|| quote!(.await));
    let result = quote_spanned!(locate(&tool.output)=> #support::ToolReturn(__value).into_result());
    quote! {
        #(#cfgs)*
        #tool_name => {
            let __arguments: #arguments = #support::decode_arguments(__arguments)?;
            let __value = Self::#ident(#(#values),*) #wait;
            #support::convert_result(#result)
        }
    }
}
