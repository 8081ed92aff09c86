//! Finds the tables and columns that a Postgres query names. The server tells that only to a role
//! which may read them already. This is no parser, and serves only to suggest a grant.

use std::sync::LazyLock;

use proxy_core::fixed;
use regex::Regex;

/// A table in a `FROM` or a `JOIN`.
#[derive(Debug)]
pub struct TableUse {
    pub schema: Option<String>,
    pub name: String,
    alias: Option<String>,
}

/// A query as a list of words and signs. A dotted name is one item, in its parts.
pub struct QueryNames(Vec<Vec<String>>);

impl QueryNames {
    pub fn of(sql: &str) -> Self {
        const NAME: &str = r#"(?:"(?:[^"]|"")+"|[\w$]+|\*)"#;
        static PART: LazyLock<Regex> =
            LazyLock::new(|| fixed(Regex::new(&format!(r"{NAME}|[,()]"))));
        static ITEM: LazyLock<Regex> = LazyLock::new(|| {
            let skipped = r"--[^\n]*|(?s:/\*.*?\*/)|'[^']*'";
            let item = format!(r"{skipped}|({NAME}(?:\.{NAME})*|[,()])");
            fixed(Regex::new(&item))
        });
        let unquoted = |part: &str| match part
            .strip_prefix('"')
            .and_then(|part| part.strip_suffix('"'))
        {
            Some(quoted) => quoted.replace("\"\"", "\""),
            None => part.to_ascii_lowercase(),
        };
        let items = ITEM.captures_iter(sql).filter_map(|item| item.get(1));
        let parts = |item: &str| {
            let parts = PART.find_iter(item);
            parts.map(|part| unquoted(part.as_str())).collect()
        };
        Self(items.map(|item| parts(item.as_str())).collect())
    }

    /// The item at `at`, if it has one part.
    fn word(&self, at: usize) -> Option<&str> {
        match self.0.get(at)?.as_slice() {
            [word] => Some(word),
            _ => None,
        }
    }

    /// Each item but the first, with its position and the word before it.
    fn items(&self) -> impl Iterator<Item = (usize, &str, &[String])> {
        let items = self.0.iter().enumerate().skip(1);
        items.map(|(at, parts)| (at, self.word(at - 1).unwrap_or_default(), parts.as_slice()))
    }

    pub fn tables(&self) -> Vec<TableUse> {
        let mut tables = Vec::new();
        let mut is_in_from = false;
        for (at, before, parts) in self.items() {
            match before {
                "from" | "join" => is_in_from = true,
                "select" | "where" | "by" | ")" => is_in_from = false,
                _ => {}
            }
            if is_in_from
                && matches!(before, "from" | "join" | ",")
                && let [qualifiers @ .., name] = parts
            {
                let alias_at = match self.word(at + 1) {
                    Some("as") => at + 2,
                    _ => at + 1,
                };
                tables.push(TableUse {
                    schema: qualifiers.last().cloned(),
                    name: name.clone(),
                    alias: self.word(alias_at).map(str::to_owned),
                });
            }
        }
        tables
    }

    pub fn reads(&self, table: &TableUse, column: &str) -> bool {
        self.items().any(|(_, before, parts)| match parts {
            [name] if name == "*" => matches!(before, "select" | ","),
            [name] => name == column && before != "as",
            [.., qualifier, name] => {
                let is_tables = *qualifier == table.name || Some(qualifier) == table.alias.as_ref();
                is_tables && (name == column || name == "*")
            }
            [] => false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_counts_only_for_the_table_that_it_is_read_from() {
        let names = QueryNames::of(
            r#"SELECT u.ID, "createdAt", p.name AS email, 'phone', count(*) -- , u.name
               FROM app."User" AS u, plans p WHERE u.id = $1"#,
        );
        let [users, plans] = names.tables().try_into().unwrap();
        assert_eq!(
            (users.schema.as_deref(), &*users.name),
            (Some("app"), "User")
        );
        let read = |table| {
            ["id", "createdAt", "name", "email", "phone"].map(|column| names.reads(table, column))
        };
        assert_eq!(read(&users), [true, true, false, false, false]);
        assert!(names.reads(&plans, "name") && !names.reads(&plans, "id"));
    }
}
