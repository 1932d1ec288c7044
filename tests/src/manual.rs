//! The manual's code, compiled and run as doctests.

#[doc = include_str!("../../docs/data.md")]
struct Data;

#[doc = include_str!("../../docs/deploying.md")]
struct Deploying;

#[doc = include_str!("../../docs/engine.md")]
struct Engine;

#[doc = include_str!("../../docs/finding-runs.md")]
struct FindingRuns;

#[cfg(feature = "web")]
#[doc = include_str!("../../docs/inspector.md")]
struct Inspector;

#[cfg(feature = "schedules")]
#[doc = include_str!("../../docs/schedules.md")]
struct Schedules;

#[cfg(feature = "schedules")]
#[doc = include_str!("../../docs/recipes.md")]
struct Recipes;

#[doc = include_str!("../../docs/queues.md")]
struct Queues;

#[cfg(feature = "web")]
#[doc = include_str!("../../docs/streaming.md")]
struct Streaming;

#[doc = include_str!("../../docs/subcharts.md")]
struct Subcharts;

#[doc = include_str!("../../docs/testing.md")]
struct Testing;
#[cfg(feature = "cli")]
#[doc = include_str!("../../docs/operating.md")]
struct Operating;

#[doc = include_str!("../../docs/production.md")]
struct Production;

#[cfg(feature = "llm")]
#[doc = include_str!("../../docs/llm.md")]
struct Llm;

#[cfg(feature = "llm")]
#[doc = include_str!("../../docs/conversations.md")]
struct Conversations;

#[cfg(feature = "mcp")]
#[doc = include_str!("../../docs/mcp.md")]
struct Mcp;

#[cfg(feature = "llm")]
#[doc = include_str!("../../docs/agents.md")]
struct Agents;

#[doc = include_str!("../../docs/agent-graphs.md")]
struct AgentGraphs;
#[doc = include_str!("../../docs/checks.md")]
struct Checks;

#[doc = include_str!("../../docs/statecharts.md")]
struct Statecharts;

#[doc = include_str!("../../docs/typestate.md")]
struct Typestate;

#[doc = include_str!("../../docs/workflows.md")]
struct Workflows;

#[doc = include_str!("../../docs/sagas.md")]
struct Sagas;

#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(feature = "web")]
#[doc = include_str!(concat!(env!("OUT_DIR"), "/tutorial.md"))]
struct Tutorial;
