//! Splits SQL into words, signs, placeholders and quoted text. Comments are left out.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::Dialect;
use crate::fixed;
use crate::json::Edit;

#[derive(Clone, Copy, PartialEq)]
pub enum TokenKind {
    /// A keyword, a name or a number.
    Word,
    /// A string, or a name in quotes.
    Quoted,
    Placeholder,
    Sign,
}

pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    pub span: Range<usize>,
}

impl Token<'_> {
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    /// 1 for `$1`.
    pub fn number(&self) -> Option<usize> {
        let number = self.text.strip_prefix('$')?.parse().ok();
        number.filter(|number| *number > 0)
    }

    pub fn replaced(&self, with: String) -> Edit {
        let span = self.span.clone();
        Edit { span, with }
    }
}

fn grammar(line_comment: &str, quoted: &str) -> Regex {
    fixed(Regex::new(&format!(
        r"(?xs) (?<comment> (?:{line_comment})[^\n]* | /\*.*?\*/ )
              | (?<quoted> {quoted} | `[^`]*` )
              | (?<placeholder> \$\w+ )
              | (?<word> \w[\w$]* )
              | :: | ->>? | [<>!=]+ | \S"
    )))
}

pub fn of(sql: &str, dialect: Dialect) -> Vec<Token<'_>> {
    static STANDARD: LazyLock<Regex> = LazyLock::new(|| {
        let dollars = r"\$(?:[a-zA-Z_]\w*)?\$";
        let quoted = format!(
            r#"[eE]'(?:[^'\\]|\\.|'')*' | (?:'[^']*')+ | (?:"[^"]*")+ | {dollars}.*?{dollars}"#
        );
        grammar("--", &quoted)
    });
    static MYSQL: LazyLock<Regex> = LazyLock::new(|| {
        grammar(
            r"\#|--[\ \t]",
            r#"(?:'(?:[^'\\]|\\.)*')+ | (?:"(?:[^"\\]|\\.)*")+"#,
        )
    });
    let grammar = match dialect {
        Dialect::Mysql => &MYSQL,
        Dialect::Postgres | Dialect::Sqlite => &STANDARD,
    };
    let kinds = [
        ("quoted", TokenKind::Quoted),
        ("placeholder", TokenKind::Placeholder),
        ("word", TokenKind::Word),
    ];
    let found = grammar.captures_iter(sql);
    let tokens = found
        .filter(|found| found.name("comment").is_none())
        .map(|found| {
            let named = kinds.iter().find(|(name, _)| found.name(name).is_some());
            Token {
                kind: named.map_or(TokenKind::Sign, |(_, kind)| *kind),
                text: found.get_match().as_str(),
                span: found.get_match().range(),
            }
        });
    tokens.collect()
}

/// The position after the parenthesis that closes the one at `at`.
pub fn group_end(tokens: &[Token<'_>], at: usize) -> Option<usize> {
    let mut depth = 0_usize;
    let length = tokens.get(at..)?.iter().position(|token| {
        match token.text {
            "(" => depth += 1,
            ")" => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0
    })?;
    Some(at + length + 1)
}
