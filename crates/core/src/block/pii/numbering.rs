//! What phone numbers look like in each country, from libphonenumber's metadata.
//!
//! Text does not say which country it is from, so every question here is asked of all of them. The
//! `phonenumber` crate answers for one at a time and keeps only 100 compiled patterns, so each such
//! question would compile hundreds. Its patterns are joined into two sets here instead.

use std::sync::LazyLock;

use phonenumber::Metadata;
use phonenumber::metadata::{DATABASE, Format};
use regex::{RegexSet, RegexSetBuilder};

use crate::fixed;

static PLANS: LazyLock<NumberingPlans> = LazyLock::new(NumberingPlans::load);

/// The sets have one pattern for each of `countries`, in the same order.
struct NumberingPlans {
    countries: Vec<&'static Metadata>,
    /// The digits that a number may have, with or without the trunk prefix.
    numbers: RegexSet,
    /// How a number is grouped when it is written for use inside its country.
    layouts: RegexSet,
}

impl NumberingPlans {
    fn load() -> Self {
        let countries: Vec<&Metadata> = DATABASE.iter().collect();
        let set = |pattern: fn(&Metadata) -> String| {
            let patterns = countries.iter().map(|country| pattern(country));
            fixed(RegexSetBuilder::new(patterns).unicode(false).build())
        };
        Self {
            numbers: set(numbers_pattern),
            layouts: set(layouts_pattern),
            countries,
        }
    }
}

fn numbers_pattern(country: &Metadata) -> String {
    let trunk = match country.national_prefix_for_parsing() {
        Some(pattern) => pattern.as_str(),
        None => country.national_prefix().unwrap_or_default(),
    };
    let number = country.descriptors().general().national_number().as_str();
    format!("(?x)^(?:{trunk})?(?:{number})$")
}

/// A format's pattern has a capture for each group of digits, as in `(\d{3})(\d{4})`.
fn layouts_pattern(country: &Metadata) -> String {
    let trunk = country.national_prefix().unwrap_or_default();
    let layout = |format: &Format| {
        let groups = format.pattern().as_str().replace(")(", ") ?(");
        // A rule such as `($NP$FG)` says what stands before the first group.
        let rule = format.national_prefix().unwrap_or_default();
        let prefix = rule.replace("$NP", trunk).replace("$FG", " ");
        let prefix = prefix.replace(['(', ')'], "").replace([' ', '-'], " ?");
        if rule.contains("$NP") && !format.is_national_prefix_optional() {
            format!("{prefix}{groups}")
        } else {
            format!("(?:{trunk} ?)?{groups}")
        }
    };
    let layouts: Vec<String> = country.formats().iter().map(layout).collect();
    format!("^(?:{})$", layouts.join("|"))
}

pub fn prepare() {
    LazyLock::force(&PLANS);
}

/// Whether some country has this number and would group it so. Spaces separate the groups.
pub fn is_national(grouped: &str) -> bool {
    let having_it = PLANS.numbers.matches(&grouped.replace(' ', ""));
    // A leading zero is a trunk prefix. Little else starts with one, so any grouping will do.
    if grouped.starts_with('0') {
        return having_it.matched_any();
    }
    let writing_it_so = PLANS.layouts.matches(grouped);
    having_it.iter().any(|index| writing_it_so.matched(index))
}

/// Whether these digits are a country's code and then one of its numbers.
pub fn is_international(digits: &str) -> bool {
    with_country_code(digits).any(|(code, number)| {
        let having_it = PLANS.numbers.matches(number);
        let mut countries = having_it.iter().map(|index| PLANS.countries[index]);
        countries.any(|country| country.country_code() == code)
    })
}

/// Whether they are a country's code and then as many digits as its numbers have. This also holds for
/// a number with a typing error, or from a range that is newer than the metadata.
pub fn has_international_length(digits: &str) -> bool {
    with_country_code(digits).any(|(code, number)| {
        // As in +44 (0)20 7946 0958.
        let lengths = [number.len(), number.trim_start_matches('0').len()];
        let countries = DATABASE.by_code(&code).unwrap_or_default();
        let kinds = countries.into_iter().flat_map(|country| {
            let kinds = country.descriptors();
            [
                kinds.fixed_line(),
                kinds.mobile(),
                kinds.toll_free(),
                kinds.voip(),
            ]
        });
        let mut possible = kinds.flatten().flat_map(|kind| kind.possible_length());
        possible.any(|length| lengths.contains(&usize::from(*length)))
    })
}

/// Each way to read the first digits as a country's code.
fn with_country_code(digits: &str) -> impl Iterator<Item = (u16, &str)> {
    (1..=3).filter_map(move |length| {
        let (code, number) = digits.split_at_checked(length)?;
        let code = code.parse().ok().filter(|_| !code.starts_with('0'))?;
        Some((code, number))
    })
}
