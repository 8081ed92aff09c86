//! What a source reports about itself to `check`.

pub struct Finding {
    pub subject: String,
    pub verdict: Verdict,
}

pub enum Verdict {
    Passed(&'static str),
    Warning(String),
    /// The cause, and then the fix.
    Failed(String),
}

impl Verdict {
    pub fn about(self, subject: &str) -> Finding {
        Finding {
            subject: subject.to_owned(),
            verdict: self,
        }
    }
}
