//! Regular expressions that are written in the source.

/// Never for a pattern that holds text from outside, which may fail to compile.
pub fn fixed<T>(compiled: Result<T, regex::Error>) -> T {
    compiled.expect("the pattern is fixed")
}
