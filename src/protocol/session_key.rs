//! Reads an account out of a session key, by the operator's pattern.

use regex::Regex;

use crate::json;

#[derive(Debug)]
pub struct SessionKeyPattern(Regex);

impl SessionKeyPattern {
    /// `*` is any one field between colons, or everything left when it comes last.
    pub fn new(pattern: &str) -> Result<Self, String> {
        if pattern.matches("{account}").count() != 1 {
            return Err("must contain `{account}` once, as in \"agent:*:{account}:*\"".into());
        }
        let (fields, rest) = pattern
            .strip_suffix(":*")
            .map_or((pattern, ""), |fields| (fields, ":.*"));
        let fields = regex::escape(fields)
            .replace(r"\*", "[^:]*")
            .replace(r"\{account\}", "([^:]+)");
        Regex::new(&format!("(?is)^{fields}{rest}$"))
            .map(Self)
            .map_err(|error| error.to_string())
    }

    pub fn account<'a>(&self, session_key: &'a str) -> Option<&'a str> {
        Some(self.0.captures(json::trim(session_key))?.get(1)?.as_str())
    }
}
