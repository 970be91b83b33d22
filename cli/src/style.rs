//! Colours. Output goes through `anstream`, which drops them where they would not show.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};

pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const WAITING: Style = AnsiColor::Yellow.on_default().bold();

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Prints a line, and answers the error if nobody reads it any more.
macro_rules! say {
    ($($format:tt)*) => {{
        use std::io::Write;
        writeln!(anstream::stdout(), $($format)*)
    }};
}
pub(crate) use say;
