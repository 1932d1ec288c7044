//! Lines and tables. All text gets in through a [`Cell`], which escapes terminal control characters.

use std::fmt::{self, Display, Write};

use console::{Style, Term, measure_text_width};

/// A wider cell shifts the rest of its row, and does not widen its column.
const MAX_COLUMN_WIDTH: usize = 48;
/// Below this width, wrapping the last column would make it harder to read.
const MIN_WRAP_WIDTH: usize = 24;

/// Whether a character can move the cursor, break the line or reorder the text around it.
pub(super) fn is_terminal_control(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes each character for which [`is_terminal_control`] is true.
pub(super) fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_terminal_control(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// A piece of one line.
#[derive(Clone, Default)]
pub(super) struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub fn styled(text: impl Display, style: Style) -> Self {
        let text = escape_controls(&text.to_string());
        Self { text, style }
    }

    pub fn dim(text: impl Display) -> Self {
        Self::styled(text, Style::new().dim())
    }

    pub fn bold(text: impl Display) -> Self {
        Self::styled(text, Style::new().bold())
    }

    pub fn warning(text: impl Display) -> Self {
        Self::styled(text, Style::new().yellow())
    }
}

impl<T: Display> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::styled(text, Style::new())
    }
}

/// Text that is ready for standard output.
pub(super) struct Output {
    text: String,
    /// Of the terminal. Output to a file or a pipe is not wrapped.
    width: Option<usize>,
}

impl Output {
    pub fn new() -> Self {
        Self {
            text: String::new(),
            width: Term::stdout().size_checked().map(|size| size.1.into()),
        }
    }

    pub fn from_line(line: impl Into<Cell>) -> Self {
        let mut output = Self::new();
        output.add_line(line);
        output
    }

    /// A line that is never wrapped, so it can be copied.
    pub fn add_line(&mut self, cell: impl Into<Cell>) {
        let Cell { text, style } = cell.into();
        _ = writeln!(self.text, "{}", style.apply_to(text));
    }

    /// Columns as wide as their cells, under `headings` if there are any.
    pub fn add_table(&mut self, headings: &[&str], mut rows: Vec<Vec<Cell>>) {
        if !headings.is_empty() {
            rows.insert(0, headings.iter().map(Cell::dim).collect());
        }
        let width = |column: usize| {
            let cells = rows.iter().filter_map(|row| row.get(column));
            let widths = cells.map(|cell| measure_text_width(&cell.text));
            widths.filter(|&width| width <= MAX_COLUMN_WIDTH).max()
        };
        let column_count = rows.iter().map(Vec::len).max().unwrap_or(0);
        let widths: Vec<_> = (0..column_count)
            .map(|index| width(index).unwrap_or(0))
            .collect();
        for row in &rows {
            self.add_row(&widths, row);
        }
    }

    /// Pads each cell to its width but the last, which wraps within its column.
    pub fn add_row(&mut self, widths: &[usize], cells: &[Cell]) {
        let Some((last, cells)) = cells.split_last() else {
            return;
        };
        let mut prefix = String::new();
        for (Cell { text, style }, width) in cells.iter().zip(widths) {
            let gap = width.saturating_sub(measure_text_width(text)) + 2;
            _ = write!(prefix, "{}{:gap$}", style.apply_to(text), "");
        }
        let text = last.text.trim_start_matches(' ');
        prefix += &last.text[..last.text.len() - text.len()];
        let indent = measure_text_width(&prefix);
        let lines = match self.width.map(|width| width.saturating_sub(indent)) {
            Some(available_width @ MIN_WRAP_WIDTH..) => textwrap::wrap(text, available_width),
            _ => vec![text.into()],
        };
        for line in lines {
            _ = writeln!(self.text, "{prefix}{}", last.style.apply_to(line));
            prefix = " ".repeat(indent);
        }
    }
}

impl Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_the_last_wraps_within_its_own() {
        let mut output = Output {
            text: String::new(),
            width: Some(30),
        };
        let rows = [["日本", "one two three four five six seven"], ["a", "b\nc"]];
        output.add_table(&[], rows.map(|row| row.map(Cell::from).into()).into());
        assert_eq!(
            output.text,
            "日本  one two three four five\n      six seven\na     b\\nc\n"
        );
    }
}
