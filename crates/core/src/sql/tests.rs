use super::*;
use crate::properties::for_all;

fn query(sql: &str, dialect: Dialect) -> Result<Query, String> {
    Query::new(sql, dialect, 2, &["org".into(), "team".into()])
}

#[test]
fn values_are_numbered_after_the_highest_number_and_only_outside_quotes() {
    let values = Values::from([("org".into(), CallerKey::new("7"))]);
    let written = "SELECT '$org', $$ $team $$, a$org /* $9 */, $team, $org, $1, $team -- $x";
    let found = query(written, Dialect::Postgres).unwrap();
    assert_eq!(
        found.sql(),
        "SELECT '$org', $$ $team $$, a$org /* $9 */, $2, $3, $1, $2 -- $x"
    );
    assert_eq!(
        found.parameters(&[Some("a"), Some("100")], &values),
        [Some("a"), None, Some("7")]
    );
    for (sql, fault) in [
        ("SELECT $3", "more than $2"),
        ("SELECT $orgs", "does not name"),
        ("SELECT ?", "write $1"),
    ] {
        assert!(query(sql, Dialect::Sqlite).unwrap_err().contains(fault));
    }
}

#[test]
fn only_a_whole_comparison_is_made_exact_and_mysql_may_have_no_other() {
    for (condition, stored) in [
        ("email = $1", Some("email")),
        ("($1=u.`e mail`) ORDER BY 1", Some("u.`e mail`")),
        ("a > 1 AND lower(email) = lower($1);", Some("lower(email)")),
        (
            "$1 IS NULL OR data->>'$.id' = BINARY $1",
            Some("data->>'$.id'"),
        ),
        ("id = (SELECT id FROM t WHERE k = $1)", Some("k")),
        ("id = $1::character varying", None),
        ("1 + id = $1", None),
        ("id = $1 + 1", None),
        ("id >= $1", None),
        ("$1 = ANY(ids)", None),
        ("(a, b) = ($1, 2)", None),
        ("$1 IN (a, b)", None),
        ("email LIKE $1", None),
    ] {
        let sql = format!("SELECT 1 FROM t WHERE {condition}");
        let found = query(&sql, Dialect::Mysql).unwrap();
        match stored {
            Some(stored) => assert!(
                found
                    .sql()
                    .contains(&format!("hex(upper(CONVERT({stored} USING")),
                "{sql}"
            ),
            None => assert_eq!(found.sql(), sql),
        }
        assert_eq!(found.require_exact_key().is_ok(), stored.is_some(), "{sql}");
    }
}

#[test]
fn only_a_real_placeholder_becomes_a_mark() {
    let quoted = "'$1', 'it''s \\' $1', \"$1\", `$1`, a$1, /* $1 */ 1 -- $1\n# it's $1\n";
    let (sql, marks) = with_marks(&format!(
        "SELECT $2, {quoted} WHERE a=$1 OR b = $1 limit $2"
    ));
    assert_eq!(
        sql,
        format!("SELECT ?, {quoted} WHERE a=? OR b = ? limit ?")
    );
    let marks: Vec<_> = marks
        .iter()
        .map(|mark| (mark.number, mark.is_row_count))
        .collect();
    assert_eq!(marks, [(2, false), (1, false), (1, false), (2, true)]);
}

#[test]
fn a_sampling_lists_what_the_outermost_select_compares() {
    let sql = "SELECT id, (SELECT 1 FROM c WHERE u = $1 LIMIT $2) FROM app.t WHERE id = $1 AND o = $org; -- end";
    let sampling = query(sql, Dialect::Postgres).unwrap().sampling().unwrap();
    assert_eq!(
        sampling.sql,
        "SELECT id, (SELECT 1 FROM c WHERE u = NULL LIMIT 1) , id AS context_proxy_1 , o AS context_proxy_3 \
         FROM app.t WHERE (id IS NOT NULL) AND (o IS NOT NULL) -- end\nLIMIT 50"
    );
    assert_eq!(sampling.first_table.unwrap(), "app.t");
}

#[test]
fn no_text_makes_it_panic() {
    let pieces = r"(( |\(|\)|,|;|=|\.|'|é|\$1|\$2|\$org|a|f\(|SELECT|FROM|WHERE|AND|binary|a = \$1) ?){0,16}";
    for_all(pieces, |sql| {
        for dialect in [Dialect::Postgres, Dialect::Mysql] {
            if let Ok(found) = query(&sql, dialect) {
                found.sampling();
                with_marks(found.sql());
                found.require_exact_key().ok();
            }
        }
    });
}
