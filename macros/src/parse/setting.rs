//! The numbers, durations and strings that attributes take, as literals or as constants.

use std::fmt::{self, Display};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use quote::{ToTokens, format_ident};
use syn::parse::{Parse, ParseStream};
use syn::{Expr, Ident, Lit, LitStr, Token};

use super::name;
use super::options::value;
use crate::errors::error_with_help;

const DURATION_HELP: &str =
    r#"write one such as "500ms", "30s", "1h 30m" or "7d", or a constant of type `Duration`"#;

/// The value of an option.
#[derive(Clone)]
pub enum Setting<T> {
    Literal(T),
    Constant(Constant),
}

/// A constant expression. Only rustc can evaluate it, so generated code checks its value.
#[derive(Clone)]
pub struct Constant {
    /// The hidden associated constant that holds the checked value.
    pub ident: Ident,
    /// The option that it is the value of.
    pub key: String,
    pub kind: ConstantKind,
    pub expression: Box<Expr>,
    /// `expression` as the user wrote it.
    text: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ConstantKind {
    /// An integer from 1 to `u32::MAX`.
    Count,
    Duration,
    /// A duration that is not zero.
    Timeout,
    Text,
    /// The text of `#[workflow(name = ..)]`.
    WorkflowName,
}

/// When a timer is due.
#[derive(Clone)]
pub enum Delay {
    Fixed(LitStr, Duration),
    Constant(Constant),
    /// Whatever this function returns.
    Computed(Ident),
}

impl<T> Setting<T> {
    pub fn as_constant(&self) -> Option<&Constant> {
        match self {
            Self::Literal(_) => None,
            Self::Constant(constant) => Some(constant),
        }
    }
}

impl Constant {
    pub(super) fn new(key: impl Display, kind: ConstantKind, expression: Expr) -> Self {
        let (key, mut hasher) = (key.to_string(), DefaultHasher::new());
        (&key, expression.to_token_stream().to_string()).hash(&mut hasher);
        Self {
            ident: format_ident!("__CONSTANT_{:X}", hasher.finish()),
            key,
            kind,
            text: expression
                .to_token_stream()
                .to_string()
                .replace(" :: ", "::"),
            expression: Box::new(expression),
        }
    }
}

impl Display for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl<T: ToTokens> ToTokens for Setting<T> {
    fn to_tokens(&self, tokens: &mut proc_macro2::TokenStream) {
        match self {
            Self::Literal(literal) => literal.to_tokens(tokens),
            Self::Constant(constant) => constant.expression.to_tokens(tokens),
        }
    }
}

impl<T: Display> Display for Setting<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Literal(literal) => literal.fmt(f),
            Self::Constant(constant) => constant.fmt(f),
        }
    }
}

/// `= N` after `key`, at least 1.
pub fn parse_count(input: ParseStream, key: &Ident) -> syn::Result<Setting<u32>> {
    let expression = peel_groups(value(input, key, "3")?);
    let Expr::Lit(literal) = &expression else {
        let constant = Constant::new(key, ConstantKind::Count, expression);
        return Ok(Setting::Constant(constant));
    };
    let Lit::Int(integer) = &literal.lit else {
        let help = format!("write `{key} = 3`, or name a constant");
        let message = format!("`{key}` takes an integer");
        return Err(error_with_help(literal, message, help));
    };
    match integer.base10_parse() {
        Ok(count @ 1..) => Ok(Setting::Literal(count)),
        _ => {
            let help = format!("use 1 to {}", u32::MAX);
            let message = format!("`{key}` is out of range");
            Err(error_with_help(literal, message, help))
        }
    }
}

/// `= "30s"` after `key`. `kind` is `Duration` or `Timeout`.
pub fn parse_duration(
    input: ParseStream,
    key: &Ident,
    kind: ConstantKind,
) -> syn::Result<Setting<Duration>> {
    let expression = peel_groups(value(input, key, "\"30s\"")?);
    let Expr::Lit(literal) = &expression else {
        return Ok(Setting::Constant(Constant::new(key, kind, expression)));
    };
    let (literal, duration) = parse_duration_literal(&literal.lit)?;
    refuse_calendar_units(&literal)?;
    if kind == ConstantKind::Timeout && duration.is_zero() {
        let message = format!("`{key}` is zero, so every attempt would time out");
        return Err(error_with_help(literal, message, "use a longer duration"));
    }
    Ok(Setting::Literal(duration))
}

/// `= "text"` after `key`.
pub fn parse_text(input: ParseStream, key: &Ident, example: &str) -> syn::Result<Setting<String>> {
    match peel_groups(value(input, key, example)?) {
        Expr::Lit(syn::ExprLit {
            lit: Lit::Str(text),
            ..
        }) => Ok(Setting::Literal(text.value())),
        Expr::Lit(literal) => {
            let help = format!("write `{key} = {example}`, or name a constant");
            let message = format!("`{key}` takes a string");
            Err(error_with_help(literal, message, help))
        }
        expression => {
            let constant = Constant::new(key, ConstantKind::Text, expression);
            Ok(Setting::Constant(constant))
        }
    }
}

/// Removes the invisible parentheses that `macro_rules!` adds.
pub(super) fn peel_groups(expression: Expr) -> Expr {
    match expression {
        Expr::Group(group) => peel_groups(*group.expr),
        expression => expression,
    }
}

fn parse_duration_literal(literal: &Lit) -> syn::Result<(LitStr, Duration)> {
    let Lit::Str(literal) = literal else {
        let message = "a duration is a string with a unit";
        return Err(error_with_help(literal, message, DURATION_HELP));
    };
    match humantime::parse_duration(&literal.value()) {
        Ok(duration) => Ok((literal.clone(), duration)),
        Err(error) => {
            let message = format!("{:?} is not a duration: {error}", literal.value());
            Err(error_with_help(literal, message, DURATION_HELP))
        }
    }
}

/// Months and years vary in length, and `M` is easily written for minutes.
pub fn refuse_calendar_units(literal: &LitStr) -> syn::Result<()> {
    let text = literal.value();
    // Asks the parser for each unit's length, so that no spelling is missed.
    let is_calendar_unit = |unit: &&str| {
        humantime::parse_duration(&format!("1{unit}"))
            .is_ok_and(|length| length > Duration::from_hours(7 * 24))
    };
    let mut units = text.split(|c: char| !c.is_alphabetic());
    let Some(unit) = units.find(is_calendar_unit) else {
        return Ok(());
    };
    let period = if unit.starts_with(['m', 'M']) {
        "months"
    } else {
        "years"
    };
    let days = humantime::parse_duration(&text).map_or(0, |length| length.as_secs() / 86_400);
    let help = match unit {
        "M" => format!(
            "write {:?} for minutes, or a number of days, such as \"{days}d\"",
            text.replace('M', "m")
        ),
        _ => format!("write a number of days, such as \"{days}d\""),
    };
    let message = format!("{text:?} is in {period}, which have no fixed length");
    Err(error_with_help(literal, message, help))
}

/// Whether `text` has the case of a constant's name, and so not that of a function's.
fn is_constant_name(text: &str) -> bool {
    text.contains(char::is_uppercase) && !text.contains(char::is_lowercase)
}

impl Parse for Delay {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let span = input.span();
        let expression = (!input.peek2(Token![=])).then(|| input.parse().ok());
        let Some(expression) = expression.flatten().map(peel_groups) else {
            let message = "expected a delay\nhelp: write a duration in quotes, such as \"24h\", a constant, or the name of a function that computes it";
            return Err(syn::Error::new(span, message));
        };
        match &expression {
            Expr::Lit(literal) => {
                let (literal, delay) = parse_duration_literal(&literal.lit)?;
                return Ok(Self::Fixed(literal, delay));
            }
            Expr::Path(path) => {
                if let Some(ident) = path.path.get_ident()
                    && !is_constant_name(&name(ident))
                {
                    return Ok(Self::Computed(ident.clone()));
                }
            }
            _ => {}
        }
        let constant = Constant::new("after", ConstantKind::Duration, expression);
        Ok(Self::Constant(constant))
    }
}

impl Delay {
    /// The delay as it is written.
    pub fn text(&self) -> String {
        match self {
            Self::Fixed(literal, _) => literal.value(),
            Self::Constant(constant) => constant.to_string(),
            Self::Computed(function) => name(function),
        }
    }

    pub fn as_constant(&self) -> Option<&Constant> {
        match self {
            Self::Constant(constant) => Some(constant),
            _ => None,
        }
    }
}

impl PartialEq for Delay {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Fixed(_, a), Self::Fixed(_, b)) => a == b,
            (Self::Constant(a), Self::Constant(b)) => a.ident == b.ident,
            (Self::Computed(a), Self::Computed(b)) => a == b,
            _ => false,
        }
    }
}
