//! Parses the tokens that `emit::callback` passes from one macro to another.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::buffer::Cursor;
use syn::parse::{Parse, ParseStream, Parser};
use syn::{
    Attribute, Expr, Generics, Ident, Lit, LitBool, LitInt, LitStr, Path, PathArguments, Type,
    braced, bracketed, parenthesized,
};

use super::Ty;
use super::function::{FnDecl, parse_function};
use super::options::{self, AllowedChecks, each_option, set, value};
use super::setting::{Constant, ConstantKind, Setting, parse_count, peel_groups};
use super::states::{self, EnumDecl};
use crate::errors::{Errors, error_with_help};

/// An enum and the enums that it holds, in the order of its fields.
pub struct EnumTree {
    pub decl: EnumDecl,
    pub nested: Vec<EnumTree>,
    pub subchart: Option<SubchartDecl>,
    /// Whether the derive reported an error in it.
    pub broken: bool,
    /// A digest of its names. Two occurrences of one enum have the same.
    pub identity: String,
    /// Whether its states are qualified by its parent. `model::inline_subcharts` sets this.
    pub is_repeated: bool,
}

/// The `#[subchart]` block of a nested enum.
pub struct SubchartDecl {
    pub generics: Generics,
    /// Empty once they have been inlined into the workflow.
    pub functions: Vec<FnDecl>,
    pub options: Options,
    /// Whether an error was reported where the subchart is defined.
    pub broken: bool,
}

impl EnumTree {
    pub fn has_broken_subchart(&self) -> bool {
        self.subchart
            .as_ref()
            .is_some_and(|subchart| subchart.broken)
            || self.nested.iter().any(Self::has_broken_subchart)
    }
}

/// The arguments of `report!`.
pub struct Report {
    pub serial_number: u32,
    /// Whether the report is to be postponed once more.
    pub is_postponed: bool,
    pub krate: Path,
    pub errors: TokenStream,
}

impl Parse for Report {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let serial_number = input.parse::<LitInt>()?.base10_parse()?;
        let (is_postponed, krate) = (input.parse::<LitBool>()?.value, input.parse()?);
        input.parse::<syn::Token![;]>()?;
        Ok(Self {
            serial_number,
            is_postponed,
            krate,
            errors: input.parse()?,
        })
    }
}

/// A `#[workflow]` or `#[subchart]` block, with its enums.
pub struct WorkflowDecl {
    /// The number that the derive gave the enum.
    pub serial_number: Option<u32>,
    pub is_subchart: bool,
    /// The enum's path, as the impl block writes it.
    pub owner: Path,
    /// The impl block's parameters and `where` clause.
    pub generics: Generics,
    pub states: EnumTree,
    pub functions: Vec<FnDecl>,
    pub options: Options,
    /// The types that a subchart exports. `model::inline_subcharts` sets this.
    pub exported_types: Vec<Type>,
    /// Whether the options have an error.
    pub broken: bool,
}

impl WorkflowDecl {
    /// The enum's generic arguments, without those that are parameters of the impl block.
    pub fn format_fixed_arguments(&self) -> String {
        let last = self.owner.segments.last().map(|last| &last.arguments);
        let Some(PathArguments::AngleBracketed(list)) = last.filter(|_| !self.is_subchart) else {
            return String::new();
        };
        let is_parameter = |text: &String| {
            text.starts_with('\'')
                || self.generics.type_params().any(|param| param.ident == text)
                || self
                    .generics
                    .const_params()
                    .any(|param| param.ident == text)
        };
        let texts = list
            .args
            .iter()
            .map(|argument| argument.to_token_stream().to_string());
        let texts = texts.map(|text| {
            if is_parameter(&text) {
                "_".into()
            } else {
                text
            }
        });
        texts.collect::<Vec<_>>().join(", ")
    }

    pub fn attribute_name(&self) -> &'static str {
        if self.is_subchart {
            "subchart"
        } else {
            "workflow"
        }
    }
}

#[derive(Default)]
pub struct Options {
    pub name: Option<Setting<LitStr>>,
    pub graph: Option<Setting<u32>>,
    pub schema: Option<Setting<u32>>,
    pub context: Option<Ty>,
    pub services: Option<Ty>,
    pub derives: Vec<Path>,
    pub allowed_checks: AllowedChecks,
}

pub enum Request {
    /// Only rustc can evaluate this `cfg` condition.
    Undecided {
        krate: Path,
        condition: TokenStream,
    },
    Ready(Box<WorkflowDecl>),
}

/// `{ "identity" enum .. nested.. }`, or `{ is_valid request }` for a subchart.
impl Parse for EnumTree {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let content;
        braced!(content in input);
        if let Some(is_valid) = content.parse::<Option<LitBool>>()? {
            // Its errors were reported where it is defined.
            let Request::Ready(block) = parse_request(content.parse()?, &mut Errors::default())?
            else {
                return Err(content.error("a subchart has an unevaluated `cfg`"));
            };
            let WorkflowDecl {
                states,
                generics,
                functions,
                options,
                ..
            } = *block;
            let broken = !is_valid.value;
            let subchart = Some(SubchartDecl {
                generics,
                functions,
                options,
                broken,
            });
            return Ok(Self { subchart, ..states });
        }
        let identity: LitStr = content.parse()?;
        let mut reported = Errors::default();
        let decl = states::from_item(content.parse()?, &mut reported)
            .ok_or_else(|| content.error("no enum"))?;
        let mut nested = Vec::new();
        while !content.is_empty() {
            nested.push(content.parse()?);
        }
        Ok(Self {
            decl,
            nested,
            subchart: None,
            is_repeated: false,
            broken: !reported.is_empty(),
            identity: identity.value(),
        })
    }
}

/// `serial_number { enum .. }`, then the unparsed tree of each enum that it holds.
pub fn parse_collected_enums(input: TokenStream) -> syn::Result<(u32, EnumDecl, TokenStream)> {
    let read = |input: ParseStream| {
        let serial_number = input.parse::<LitInt>()?.base10_parse()?;
        Ok((
            serial_number,
            input.parse::<EnumTree>()?.decl,
            input.parse()?,
        ))
    };
    read.parse2(input)
}

/// `serial_number { states } subchart [ owner; generics ] ( options ) { signatures }`, then
/// `( condition ) true` for each `cfg` that has been evaluated. A workflow omits the word `subchart`.
pub fn parse_request(input: TokenStream, errors: &mut Errors) -> syn::Result<Request> {
    let read = |input: ParseStream| {
        let serial_number = input.parse::<Option<LitInt>>()?;
        let serial_number = serial_number
            .map(|number| number.base10_parse())
            .transpose()?;
        let states: EnumTree = input.parse()?;
        let is_subchart = input.parse::<Option<Ident>>()?.is_some();
        let (owner, arguments, signatures);
        bracketed!(owner in input);
        parenthesized!(arguments in input);
        braced!(signatures in input);
        let ((owner, generics), arguments) = (parse_owner(&owner)?, arguments.parse()?);
        let mut decided = Vec::new();
        while !input.is_empty() {
            let condition;
            parenthesized!(condition in input);
            decided.push((
                condition.parse::<TokenStream>()?.to_string(),
                input.parse::<LitBool>()?.value,
            ));
        }

        let find_decision = |condition: &TokenStream| {
            let text = condition.to_string();
            let found = decided.iter().find(|(decided, _)| *decided == text);
            found.map(|&(_, is_true)| is_true)
        };
        let conditions = list_cfg_conditions(signatures.cursor());
        if let Some(condition) = (conditions.into_iter()).find(|c| find_decision(c).is_none()) {
            signatures.parse::<TokenStream>()?;
            return Ok(Request::Undecided {
                krate: states.decl.krate,
                condition,
            });
        }
        let is_enabled = |attributes: &[Attribute]| {
            (states::named(attributes, "cfg").iter())
                .filter_map(|cfg| options::arguments(cfg).ok())
                .all(|condition| find_decision(&condition) != Some(false))
        };

        let (mut functions, mut found) = (Vec::new(), Errors::default());
        while !signatures.is_empty() {
            let signature;
            braced!(signature in signatures);
            let attributes = signature.call(Attribute::parse_outer)?;
            if is_enabled(&attributes) {
                functions.extend(parse_function(
                    &attributes,
                    &signature,
                    &is_enabled,
                    &mut found,
                ));
            }
            signature.parse::<TokenStream>()?;
        }

        let mut options = Options::default();
        let broken = !each_option(arguments, errors, |input| {
            parse_workflow_option(input, is_subchart, &mut options)
        });
        errors.extend(found);
        Ok(Request::Ready(Box::new(WorkflowDecl {
            serial_number,
            is_subchart,
            exported_types: Vec::new(),
            owner,
            generics,
            states,
            functions,
            options,
            broken,
        })))
    };
    read.parse2(input)
}

fn parse_owner(input: ParseStream) -> syn::Result<(Path, Generics)> {
    let owner = input.parse()?;
    input.parse::<Option<syn::Token![;]>>()?;
    let mut generics: Generics = input.parse()?;
    generics.where_clause = input.parse()?;
    Ok((owner, generics))
}

/// The condition of each `#[cfg]` from `cursor` on, on a function or on a parameter.
fn list_cfg_conditions(mut cursor: Cursor) -> Vec<TokenStream> {
    let (mut conditions, mut follows_pound) = (Vec::new(), false);
    loop {
        if let Some((inside, _, _, rest)) = cursor.any_group() {
            if !follows_pound {
                conditions.extend(list_cfg_conditions(inside));
            } else if let Some((name, arguments)) = inside.ident()
                && name == "cfg"
                && let Some((condition, ..)) = arguments.any_group()
            {
                conditions.push(condition.token_stream());
            }
            (cursor, follows_pound) = (rest, false);
        } else if let Some((token, rest)) = cursor.token_tree() {
            follows_pound = matches!(token, TokenTree::Punct(mark) if mark.as_char() == '#');
            cursor = rest;
        } else {
            return conditions;
        }
    }
}

fn parse_workflow_option(
    input: ParseStream,
    is_subchart: bool,
    options: &mut Options,
) -> syn::Result<()> {
    const KNOWN: &[&str] = &[
        "name", "graph", "schema", "context", "services", "derive", "allow",
    ];
    if input.peek(syn::Token![crate]) {
        let key: syn::Token![crate] = input.parse()?;
        return Err(error_with_help(
            key,
            "`crate` goes on the enum",
            "write `#[states(crate = ..)]` there",
        ));
    }
    let attribute = if is_subchart {
        "#[subchart]"
    } else {
        "#[workflow]"
    };
    let (key, option) = options::key(input, attribute, KNOWN)?;
    match option.as_str() {
        "name" | "graph" | "schema" | "derive" if is_subchart => Err(error_with_help(
            &key,
            format!(
                "a subchart has no `{key}`: it is stored, and gets its events, as part of a workflow"
            ),
            "move this option to the `#[workflow]` that nests it",
        )),
        "name" => set(&mut options.name, &key, parse_workflow_name(input, &key)?),
        "graph" => set(&mut options.graph, &key, parse_count(input, &key)?),
        "schema" => set(&mut options.schema, &key, parse_count(input, &key)?),
        "context" => set(
            &mut options.context,
            &key,
            Ty::new(&value(input, &key, "MyContext")?),
        ),
        "services" => set(
            &mut options.services,
            &key,
            Ty::new(&value(input, &key, "MyServices")?),
        ),
        "derive" => {
            states::parse_derive_list(input, &key).map(|paths| options.derives.extend(paths))
        }
        _ => options.allowed_checks.read(input, &key),
    }
}

/// The name goes into stores, URLs and command lines.
fn parse_workflow_name(input: ParseStream, key: &Ident) -> syn::Result<Setting<LitStr>> {
    let expression = peel_groups(value(input, key, "\"support\"")?);
    let Expr::Lit(literal) = expression else {
        let constant = Constant::new(key, ConstantKind::WorkflowName, expression);
        return Ok(Setting::Constant(constant));
    };
    let Lit::Str(literal) = literal.lit else {
        let help = r#"write `name = "support"`, or name a constant"#;
        return Err(error_with_help(literal, "`name` takes a string", help));
    };
    let name = literal.value();
    let plain = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    if plain && (1..=64).contains(&name.len()) {
        return Ok(Setting::Literal(literal));
    }
    let help = "use 1 to 64 ASCII letters, digits, `_`, `-` and `.`";
    Err(error_with_help(
        literal,
        format!("{name:?} cannot be a workflow's name"),
        help,
    ))
}
