//! Turns `$1` and `$2`, which may repeat and stand in any order, into MySQL's row of `?`.

use std::sync::LazyLock;

use proxy_core::fixed;
use regex::{Captures, Regex};

#[derive(Debug, PartialEq)]
pub struct Placeholder {
    /// 1 for `$1`.
    pub number: usize,
    /// It follows `LIMIT` or `OFFSET`, which take no text.
    pub is_row_count: bool,
}

pub fn translate(sql: &str) -> (String, Vec<Placeholder>) {
    // Whatever could hold a `$1` that is no placeholder is matched whole, and left as it is.
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        fixed(Regex::new(
            r#"(?xsi)
              '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | `[^`]*`
            | /\*.*?\*/ | (?:\#|--[\ \t])[^\n]*
            | (?<clause>(?:LIMIT|OFFSET)\s+)? \$(?<number>[1-9][0-9]{0,3})
            | [0-9a-z_][0-9a-z_$]*"#,
        ))
    });
    let mut placeholders = Vec::new();
    let translated = TOKEN.replace_all(sql, |token: &Captures<'_>| {
        let Some(number) = token
            .name("number")
            .and_then(|number| number.as_str().parse().ok())
        else {
            return token[0].to_owned();
        };
        let clause = token.name("clause").map(|clause| clause.as_str());
        placeholders.push(Placeholder {
            number,
            is_row_count: clause.is_some(),
        });
        format!("{}?", clause.unwrap_or_default())
    });
    (translated.into_owned(), placeholders)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_placeholder_is_translated() {
        let quoted = "'$1', 'it''s \\' $1', \"$1\", `$1`, a$1, /* $1 */ 1 -- $1\n# it's $1\n";
        let (sql, found) = translate(&format!(
            "SELECT $2, {quoted} WHERE a=$1 OR b = $1 limit $2"
        ));
        assert_eq!(
            sql,
            format!("SELECT ?, {quoted} WHERE a=? OR b = ? limit ?")
        );
        let found: Vec<_> = found
            .iter()
            .map(|found| (found.number, found.is_row_count))
            .collect();
        assert_eq!(found, [(2, false), (1, false), (1, false), (2, true)]);
    }
}
