//! The attribute that gives a function its part in the workflow.

use std::time::Duration;

use proc_macro2::TokenStream;
use syn::parse::ParseStream;
use syn::{Attribute, Ident, Token};

use super::options::{self, AllowedChecks, arguments, each_option, set, value};
use super::setting::{
    Constant, ConstantKind, Delay, Setting, parse_count, parse_duration, parse_text,
};
use super::{Ty, name};
use crate::errors::{Errors, error_with_help, format_suggestion};

pub const ATTRIBUTES: &[&str] = &[
    "on", "guard", "effect", "child", "after", "auto", "enter", "exit", "index",
];

pub enum FunctionKind {
    /// No attribute. It may still list an effect's items or compute a timer.
    Helper,
    Guard,
    Hook(Hook),
    Edge(EdgeDecl),
    Effect(Box<EffectDecl>),
    Index {
        version: Setting<u32>,
    },
    /// Its mistake has been reported, and nothing that names it is.
    Broken {
        /// Whether it was meant to take an outside event, so that the handle needs a method.
        event: Option<Option<Ident>>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Hook {
    Enter,
    Exit,
}

pub struct EdgeDecl {
    pub trigger: TriggerDecl,
    /// All must agree. They include the one named by `bounded_by`.
    pub guards: Vec<GuardRef>,
    pub max: Option<Setting<u32>>,
    /// The `max` or `bounded_by` that lets the edge be part of a cycle.
    pub bound: Option<Ident>,
    pub model: bool,
    /// The value of `by`.
    pub sender: Option<Sender>,
    pub settles: Vec<Ident>,
    pub allowed_checks: AllowedChecks,
}

/// Who sends an event. The variants are those of the library's `graph::Sender`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender {
    Human,
    System,
}

pub enum TriggerDecl {
    /// An outside event, named after the function if not here.
    Event(Option<Ident>),
    Outcome(Ident, OutcomeKind),
    AnyErr,
    Done(Ident),
    After(Delay),
    Auto,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum OutcomeKind {
    Ok,
    Err,
    Unknown,
}

pub struct GuardRef {
    pub ident: Ident,
    pub negated: bool,
}

#[derive(Default)]
pub struct EffectDecl {
    pub child: bool,
    pub harmless: Option<Ident>,
    pub retry: Option<Retry>,
    pub timeout: Option<Setting<Duration>>,
    pub heartbeat_timeout: Option<Setting<Duration>>,
    pub queue: Option<Setting<String>>,
    pub partition: Option<Ident>,
    pub priority: Option<Ident>,
    pub each: Option<Ident>,
    pub after: Option<Delay>,
    pub undo: Option<Ty>,
    pub allowed_checks: AllowedChecks,
}

pub struct Retry {
    pub attempts: Setting<u32>,
    pub backoff: Setting<Duration>,
    /// Its default depends on `backoff`.
    pub max_backoff: Option<Setting<Duration>>,
}

impl FunctionKind {
    /// The constants that its options name.
    pub fn list_constants(&self) -> Vec<&Constant> {
        fn get_constant<T>(setting: &Option<Setting<T>>) -> Option<&Constant> {
            setting.as_ref()?.as_constant()
        }
        let mut constants = vec![self.get_delay().and_then(Delay::as_constant)];
        match self {
            Self::Edge(edge) => constants.push(get_constant(&edge.max)),
            Self::Index { version } => constants.push(version.as_constant()),
            Self::Effect(effect) => {
                constants.extend([
                    get_constant(&effect.timeout),
                    get_constant(&effect.heartbeat_timeout),
                    get_constant(&effect.queue),
                ]);
                if let Some(retry) = &effect.retry {
                    constants.extend([
                        retry.attempts.as_constant(),
                        retry.backoff.as_constant(),
                        get_constant(&retry.max_backoff),
                    ]);
                }
            }
            _ => {}
        }
        constants.into_iter().flatten().collect()
    }

    /// The delay of a timer's edge, or of an effect that a timer starts.
    pub fn get_delay(&self) -> Option<&Delay> {
        match self {
            Self::Edge(EdgeDecl {
                trigger: TriggerDecl::After(delay),
                ..
            }) => Some(delay),
            Self::Effect(effect) => effect.after.as_ref(),
            _ => None,
        }
    }

    pub(super) fn into_broken(self) -> Self {
        match self {
            Self::Edge(EdgeDecl {
                trigger: TriggerDecl::Event(event),
                ..
            }) => Self::Broken { event: Some(event) },
            broken @ Self::Broken { .. } => broken,
            _ => Self::Broken { event: None },
        }
    }
}

impl OutcomeKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Err => "err",
            Self::Unknown => "unknown",
        }
    }
}

pub fn parse_kind(attributes: &[Attribute], errors: &mut Errors) -> FunctionKind {
    let mut helper_attrs = (attributes.iter())
        .filter_map(|attribute| Some((attribute.path().get_ident()?, attribute)))
        .filter(|(ident, _)| *ident != "doc" && *ident != "cfg");
    let Some((ident, attribute)) = helper_attrs.next() else {
        return FunctionKind::Helper;
    };
    let Some(tokens) = errors.record(arguments(attribute)) else {
        return FunctionKind::Broken { event: None };
    };
    let bare = |kind, errors: &mut Errors| {
        if !tokens.is_empty() {
            errors.add(
                &tokens,
                format!("`#[{ident}]` takes no options"),
                "remove them",
            );
        }
        kind
    };
    let kind = match name(ident).as_str() {
        "guard" => bare(FunctionKind::Guard, errors),
        "enter" => bare(FunctionKind::Hook(Hook::Enter), errors),
        "exit" => bare(FunctionKind::Hook(Hook::Exit), errors),
        "on" | "after" | "auto" => parse_edge(ident, tokens, errors),
        "effect" | "child" => parse_effect(ident, tokens, errors),
        "index" => parse_index(tokens, errors),
        // A misspelt attribute, reported when the block was split.
        _ => FunctionKind::Broken { event: Some(None) },
    };
    let Some((second, _)) = helper_attrs.next() else {
        return kind;
    };
    let help = if second == "guard" {
        "to guard this edge, write `guard = my_guard` in the first attribute"
    } else {
        "give each its own function; they can call a shared one"
    };
    errors.add(
        second,
        format!("a function cannot be both `#[{ident}]` and `#[{second}]`"),
        help,
    );
    kind.into_broken()
}

fn parse_index(tokens: TokenStream, errors: &mut Errors) -> FunctionKind {
    let mut version = None;
    each_option(tokens, errors, |input| {
        let (key, _) = options::key(input, "#[index]", &["version"])?;
        set(&mut version, &key, parse_count(input, &key)?)
    });
    let version = version.unwrap_or(Setting::Literal(1));
    FunctionKind::Index { version }
}

fn parse_edge(attribute: &Ident, tokens: TokenStream, errors: &mut Errors) -> FunctionKind {
    let mut decl = EdgeDecl {
        trigger: if attribute == "on" {
            TriggerDecl::Event(None)
        } else {
            TriggerDecl::Auto
        },
        guards: Vec::new(),
        max: None,
        bound: None,
        model: false,
        sender: None,
        settles: Vec::new(),
        allowed_checks: AllowedChecks::default(),
    };
    if attribute == "after" && tokens.is_empty() {
        errors.add(
            attribute,
            "`#[after]` needs a delay",
            r#"write `#[after("24h")]`"#,
        );
        return FunctionKind::Broken { event: None };
    }
    let mut first = true;
    let clean = each_option(tokens, errors, |input| {
        let leads = std::mem::take(&mut first);
        if leads && attribute == "after" {
            decl.trigger = TriggerDecl::After(input.parse()?);
        } else if leads && attribute == "on" && names_trigger(input) {
            decl.trigger = parse_trigger(input)?;
        } else {
            parse_edge_option(attribute, input, &mut decl)?;
        }
        Ok(())
    });
    if clean {
        FunctionKind::Edge(decl)
    } else {
        FunctionKind::Edge(decl).into_broken()
    }
}

fn names_trigger(input: ParseStream) -> bool {
    let is_model = input
        .fork()
        .parse::<Ident>()
        .is_ok_and(|word| word == "model")
        && !input.peek2(Token![.]);
    input.peek(Ident) && !is_model && !input.peek2(Token![=]) && !input.peek2(syn::token::Paren)
}

fn parse_trigger(input: ParseStream) -> syn::Result<TriggerDecl> {
    const OUTCOME_KINDS: [OutcomeKind; 3] =
        [OutcomeKind::Ok, OutcomeKind::Err, OutcomeKind::Unknown];
    let subject: Ident = input.parse()?;
    if input.parse::<Option<Token![.]>>()?.is_none() {
        return Ok(match name(&subject).as_str() {
            "done" => TriggerDecl::Done(subject),
            "err" => TriggerDecl::AnyErr,
            _ => TriggerDecl::Event(Some(subject)),
        });
    }
    let word: Ident = input.parse()?;
    match OUTCOME_KINDS
        .into_iter()
        .find(|outcome_kind| word == outcome_kind.word())
    {
        Some(outcome_kind) => Ok(TriggerDecl::Outcome(subject, outcome_kind)),
        None => {
            let help = format_suggestion(&name(&word), &OUTCOME_KINDS.map(OutcomeKind::word));
            Err(error_with_help(
                &word,
                format!("an effect has no outcome `{word}`"),
                help,
            ))
        }
    }
}

fn parse_edge_option(
    attribute: &Ident,
    input: ParseStream,
    decl: &mut EdgeDecl,
) -> syn::Result<()> {
    const KNOWN: &[&str] = &[
        "guard",
        "max",
        "bounded_by",
        "settles",
        "model",
        "by",
        "allow",
    ];
    let (key, option) = options::key(input, &format!("#[{attribute}]"), KNOWN)?;
    match option.as_str() {
        "guard" => decl
            .guards
            .extend(value::<Guards>(input, &key, "my_guard")?.0),
        "bounded_by" => {
            decl.guards
                .extend(value::<Guards>(input, &key, "my_guard")?.0);
            decl.bound = Some(key);
        }
        "max" => {
            set(&mut decl.max, &key, parse_count(input, &key)?)?;
            decl.bound = Some(key);
        }
        "settles" => decl.settles.extend(options::names(input, &key, "charge")?),
        "model" if matches!(decl.trigger, TriggerDecl::Event(_)) => decl.model = true,
        "model" => {
            return Err(error_with_help(
                key,
                "a model can choose only outside events",
                "remove `model`",
            ));
        }
        "by" if matches!(decl.trigger, TriggerDecl::Event(_)) => {
            set(&mut decl.sender, &key, parse_sender(input, &key)?)?;
        }
        "by" => {
            return Err(error_with_help(
                key,
                "only an outside event has a sender",
                "remove `by`",
            ));
        }
        _ => decl.allowed_checks.read(input, &key)?,
    }
    Ok(())
}

fn parse_sender(input: ParseStream, key: &Ident) -> syn::Result<Sender> {
    let word: Ident = value(input, key, "human")?;
    match name(&word).as_str() {
        "human" => Ok(Sender::Human),
        "system" => Ok(Sender::System),
        other => Err(error_with_help(
            &word,
            format!("`by` has no value `{other}`"),
            "write `by = human` or `by = system`",
        )),
    }
}

/// `a && !b`.
struct Guards(Vec<GuardRef>);

impl syn::parse::Parse for Guards {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let mut guards = Vec::new();
        loop {
            let negated = input.parse::<Option<Token![!]>>()?.is_some();
            guards.push(GuardRef {
                ident: input.parse()?,
                negated,
            });
            if input.is_empty() || input.peek(Token![,]) {
                return Ok(Self(guards));
            }
            if input.parse::<Option<Token![&&]>>()?.is_none() {
                return Err(
                    input.error("guards are names of `#[guard]` functions, joined by `&&` and `!`")
                );
            }
        }
    }
}

fn parse_effect(attribute: &Ident, tokens: TokenStream, errors: &mut Errors) -> FunctionKind {
    let mut decl = EffectDecl {
        child: attribute == "child",
        ..EffectDecl::default()
    };
    let all = [
        "each",
        "undo",
        "allow",
        "queue",
        "harmless",
        "retry",
        "timeout",
        "after",
        "heartbeat_timeout",
        "partition",
        "priority",
    ];
    let known = if decl.child { &all[..3] } else { &all };
    let mut nested = Errors::default();
    let clean = each_option(tokens, errors, |input| {
        let (key, option) = options::key(input, &format!("#[{attribute}]"), known)?;
        match option.as_str() {
            "harmless" => set(&mut decl.harmless, &key, key.clone()),
            "retry" => set(&mut decl.retry, &key, retry(input, &key, &mut nested)?),
            "timeout" | "heartbeat_timeout" => {
                let slot = match option.as_str() {
                    "timeout" => &mut decl.timeout,
                    _ => &mut decl.heartbeat_timeout,
                };
                set(
                    slot,
                    &key,
                    parse_duration(input, &key, ConstantKind::Timeout)?,
                )
            }
            "queue" => set(&mut decl.queue, &key, parse_text(input, &key, "\"llm\"")?),
            "partition" => set(&mut decl.partition, &key, value(input, &key, "get_tenant")?),
            "priority" => set(
                &mut decl.priority,
                &key,
                value(input, &key, "get_priority")?,
            ),
            "each" => set(&mut decl.each, &key, value(input, &key, "list_items")?),
            "after" => set(&mut decl.after, &key, value(input, &key, "\"4h\"")?),
            "undo" => set(
                &mut decl.undo,
                &key,
                Ty::new(&value(input, &key, "Refunding")?),
            ),
            _ => decl.allowed_checks.read(input, &key),
        }
    });
    errors.extend(nested);
    if clean {
        FunctionKind::Effect(Box::new(decl))
    } else {
        FunctionKind::Broken { event: None }
    }
}

pub fn retry(input: ParseStream, key: &Ident, errors: &mut Errors) -> syn::Result<Retry> {
    let (mut attempts, mut backoff, mut max_backoff) = (None, None, None);
    if !input.is_empty() && !input.peek(Token![,]) {
        let tokens = options::group(input, key, r#"attempts = 3, backoff = "1s""#)?;
        each_option(tokens, errors, |input| {
            let (key, option) =
                options::key(input, "retry", &["attempts", "backoff", "max_backoff"])?;
            let slot = match option.as_str() {
                "attempts" => return set(&mut attempts, &key, parse_count(input, &key)?),
                "backoff" => &mut backoff,
                _ => &mut max_backoff,
            };
            set(
                slot,
                &key,
                parse_duration(input, &key, ConstantKind::Duration)?,
            )
        });
    }
    Ok(Retry {
        attempts: attempts.unwrap_or(Setting::Literal(3)),
        backoff: backoff.unwrap_or(Setting::Literal(Duration::from_secs(1))),
        max_backoff,
    })
}
