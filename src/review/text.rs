//! Text for a terminal or a reviewer.

/// Such as "1 tool" or "2 tools".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Escapes the characters that would steer a terminal, or that a model reads and a person cannot see.
pub fn escape_invisible(text: &str) -> String {
    let escape = |c: char| match c {
        '\\' | '"' | '\'' => c.to_string(),
        // Variation selectors can carry hidden data.
        '\u{fe00}'..='\u{fe0e}' | '\u{e0100}'..='\u{e01ef}' => c.escape_unicode().to_string(),
        // Fillers and joiners count as letters or marks, but have no shape.
        '\u{34f}'
        | '\u{115f}'
        | '\u{1160}'
        | '\u{17b4}'
        | '\u{17b5}'
        | '\u{180b}'..='\u{180f}'
        | '\u{3164}'
        | '\u{ffa0}' => c.escape_unicode().to_string(),
        // Other combining marks are ordinary letters in many scripts. `escape_debug` leaves them
        // alone unless they come first, hence the dot.
        _ => format!(".{c}").escape_debug().skip(1).collect(),
    };
    text.chars().map(escape).collect()
}
