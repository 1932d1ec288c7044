//! A graph as SVG, with a run's active states and visited path, or with counts of runs.

mod layout;
mod visited_path;

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::sync::Mutex;

use maud::{Html, html};
use merman_layout_elk::{self as elk, NodeLayout, Point};
use tokio::sync::watch;

use self::layout::{LINE_HEIGHT, Layout, Link, NOTE_ADVANCE, Shape};
pub(super) use self::visited_path::VisitedPath;
use crate::Graph;
use crate::engine::Version;
use crate::graph::drawing::Node;
use crate::graph::{Kind, State};
use crate::lock::lock;

/// Pixels for each unit of the layout, whose gaps are fixed and generous.
const SCALE: f64 = 0.72;
/// A taller chart is scrolled, since it could not be read if it were shrunk to fit the window.
const MAX_FITTED_HEIGHT: f64 = 1600.0;
const BEND_RADIUS: f64 = 10.0;

/// In states and edges. Nobody could read a larger graph.
const MAX_GRAPH_SIZE: usize = 600;
/// A larger graph may take seconds to lay out, so the page goes ahead without it.
const MAX_AWAITED_GRAPH_SIZE: usize = 100;

type PendingLayout = watch::Receiver<Option<Result<Layout, elk::Error>>>;

/// The layout of each version that has been drawn.
#[derive(Default)]
pub(super) struct LayoutCache(Mutex<BTreeMap<Version, (Graph, PendingLayout)>>);

/// What is drawn over a graph.
#[derive(Default)]
pub(super) struct Overlay<'a> {
    pub visited_path: VisitedPath,
    /// For a state's path, a count of runs and a link to them.
    pub counts: BTreeMap<&'a str, (String, String)>,
}

impl LayoutCache {
    pub async fn render_chart(
        &self,
        version: &Version,
        graph: &Graph,
        overlay: &Overlay<'_>,
    ) -> Html {
        let size = graph.states.len() + graph.edges.len();
        if size > MAX_GRAPH_SIZE {
            return html! { p.empty { "A graph of more than " (MAX_GRAPH_SIZE) " states and edges is not drawn." } };
        }
        let mut pending = self.start_layout(version, graph);
        if size <= MAX_AWAITED_GRAPH_SIZE {
            pending.wait_for(Option::is_some).await.ok();
        }
        let has_ended = pending.has_changed().is_err();
        match &*pending.borrow() {
            Some(Ok(layout)) => render_svg(graph, layout, overlay),
            Some(Err(error)) => html! { p.empty { "This graph could not be laid out: " (error) } },
            None if has_ended => html! { p.empty { "This graph could not be laid out." } },
            None => html! { p.empty { "This large graph is still being laid out…" } },
        }
    }

    /// Lays each graph out once, on a thread that outlasts the request.
    fn start_layout(&self, version: &Version, graph: &Graph) -> PendingLayout {
        let mut cached = lock(&self.0);
        // A version's graph may be replaced while it has no live runs.
        if let Some((_, pending)) = cached.get(version).filter(|(cached, _)| cached == graph) {
            return pending.clone();
        }
        let ((sender, pending), owned_graph) = (watch::channel(None), graph.clone());
        tokio::task::spawn_blocking(move || drop(sender.send(Some(Layout::compute(&owned_graph)))));
        cached.insert(version.clone(), (graph.clone(), pending.clone()));
        pending
    }
}

fn render_svg(graph: &Graph, layout: &Layout, overlay: &Overlay<'_>) -> Html {
    let (width, height) = (layout.width.ceil(), layout.height.ceil());
    html! {
        svg.chart.tall[height > MAX_FITTED_HEIGHT] viewBox={ "0 0 " (width) " " (height) } width=((width * SCALE).ceil())
            height=((height * SCALE).ceil()) role="group" aria-label={ "Chart of " (graph.name) } {
            defs {
                @for id in ["head", "head-taken"] {
                    marker id=(id) viewBox="0 0 10 10" refX="9" refY="5" markerWidth="11"
                        markerHeight="11" markerUnits="userSpaceOnUse" orient="auto" {
                        path d="M0 1L10 5L0 9z" {}
                    }
                }
            }
            @for shape in &layout.shapes {
                @match shape.node {
                    Some(Node::State(index)) => (render_state(graph, &graph.states[index], shape, overlay)),
                    Some(Node::History(..)) => g.history { (render_frame(&shape.bounds, 22.0)) (render_caption(shape, shape.bounds.x, 29.0)) },
                    Some(_) => g.mark { (render_frame(&shape.bounds, 4.0)) },
                    None => g.mark { (render_rect(shape.bounds.x - 7.0, shape.bounds.y - 7.0, 14.0, 14.0, 7.0)) },
                }
            }
            @for link in &layout.links { (render_arrow(graph, link, &overlay.visited_path)) }
        }
    }
}

fn render_state(graph: &Graph, state: &State, shape: &Shape, overlay: &Overlay<'_>) -> Html {
    let is_parent = |other: &&State| state.parent.as_ref() == Some(&other.name);
    let parent = graph.states.iter().find(is_parent);
    let kind = match state.kind {
        Kind::Leaf => "leaf",
        Kind::Done => "leaf done",
        Kind::Failed => "leaf failed",
        _ if parent.is_some_and(|parent| parent.kind == Kind::Parallel) => "group region",
        Kind::Compound | Kind::Parallel => "group",
    };
    let (visited_path, bounds) = (&overlay.visited_path, &shape.bounds);
    html! {
        g.state.(kind).active[visited_path.is_active(state)].visited[visited_path.has_visited(state)]
            data-state=(state.name) {
            title { (state.name) @if visited_path.is_active(state) { " (active)" } }
            (render_frame(bounds, if state.is_leaf() { 10.0 } else { 14.0 }))
            @if state.is_leaf() {
                (render_caption(shape, bounds.x, 29.0))
            } @else {
                (render_caption(shape, bounds.x - bounds.width / 2.0 + 16.0, 28.0))
            }
            @if let Some((count, link)) = overlay.counts.get(&*state.name) {
                @let width = 18.0 + NOTE_ADVANCE * count.len() as f64;
                @let (x, y) = (bounds.x + bounds.width / 2.0 - width / 2.0 + 12.0, bounds.y - bounds.height / 2.0);
                a.count href=(link) aria-label={ (count) " live in " (state.name) } {
                    (render_rect(x - width / 2.0, y - 14.0, width, 28.0, 14.0))
                    text x=(round_length(x)) y=(round_length(y + 6.0)) { (count) }
                }
            }
        }
    }
}

fn render_frame(bounds: &NodeLayout, radius: f64) -> Html {
    let (x, y) = (
        bounds.x - bounds.width / 2.0,
        bounds.y - bounds.height / 2.0,
    );
    render_rect(x, y, bounds.width, bounds.height, radius)
}

fn render_rect(x: f64, y: f64, width: f64, height: f64, radius: f64) -> Html {
    html! { rect x=(round_length(x)) y=(round_length(y)) width=(round_length(width)) height=(round_length(height)) rx=(radius) {} }
}

/// The name at `offset` below the shape's top, and the notes under it.
fn render_caption(shape: &Shape, x: f64, offset: f64) -> Html {
    let y = shape.bounds.y - shape.bounds.height / 2.0 + offset;
    html! {
        text.name x=(round_length(x)) y=(round_length(y)) { (shape.name) }
        @for (row, line) in shape.notes.iter().enumerate() { (render_note(line, x, y + LINE_HEIGHT * (row + 1) as f64, false)) }
    }
}

fn render_note(line: &str, x: f64, y: f64, is_taken: bool) -> Html {
    html! { text.note.taken[is_taken] x=(round_length(x)) y=(round_length(y)) { (line) } }
}

fn render_arrow(graph: &Graph, link: &Link, visited_path: &VisitedPath) -> Html {
    let edges = link.arrow.iter().flat_map(|arrow| {
        let edges = arrow.edges.iter();
        edges.map(move |&edge| {
            (
                &*graph.edges[edge].action,
                visited_path.find_age(graph, arrow, edge),
            )
        })
    });
    let (actions, ages): (Vec<_>, Vec<_>) = edges.unzip();
    let age = ages.iter().flatten().min();
    html! {
        g.arrow.taken[age.is_some()].latest[age == Some(&0)] data-actions=(actions.join(" ")) {
            title { (actions.join(", ")) }
            path d=(format_rounded_path(&link.route.points)) {}
            @for label in &link.route.labels {
                (render_rect(label.x, label.y, label.width, label.height, 6.0))
                @for (row, (line, age)) in link.lines.iter().zip(&ages).enumerate() {
                    (render_note(line, label.x + label.width / 2.0, label.y + 17.0 + LINE_HEIGHT * row as f64, age.is_some()))
                }
            }
        }
    }
}

/// A path through the points that cuts each corner with a curve.
fn format_rounded_path(points: &[Point]) -> String {
    let format_point =
        |point: &Point| format!("{} {}", round_length(point.x), round_length(point.y));
    let format_curve_end = |corner: &Point, other: &Point| {
        let (x, y) = (other.x - corner.x, other.y - corner.y);
        let fraction = (BEND_RADIUS / x.hypot(y)).min(0.5);
        format_point(&Point {
            x: corner.x + x * fraction,
            y: corner.y + y * fraction,
        })
    };
    let [first, .., last] = points else {
        return String::new();
    };
    let mut path = format!("M{}", format_point(first));
    for [from, corner, to] in points.array_windows() {
        let (before, after) = (format_curve_end(corner, from), format_curve_end(corner, to));
        write!(path, "L{before}Q{} {after}", format_point(corner)).ok();
    }
    path + "L" + &format_point(last)
}

fn round_length(length: f64) -> f64 {
    (length * 10.0).round() / 10.0
}
