//! Medians, spread and ratios, as Markdown tables and a chart.

use std::fmt::Write;

use crate::common::percentile;
use crate::contender::{KINDS, Kind};

fn short(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0))
}

/// Every round's value of every measure, in the order first recorded.
#[derive(Default)]
pub struct Samples(Vec<(String, [Vec<f64>; 4])>);

impl Samples {
    pub fn record(&mut self, measure: &str, kind: Kind, value: f64) {
        let at = self
            .0
            .iter()
            .position(|(name, _)| name == measure)
            .unwrap_or_else(|| {
                self.0.push((measure.to_owned(), Default::default()));
                self.0.len() - 1
            });
        self.0[at].1[kind as usize].push(value);
    }

    pub fn add_medians_of(&mut self, slices: &Self) {
        for (measure, columns) in &slices.0 {
            for (kind, values) in KINDS
                .into_iter()
                .zip(columns)
                .filter(|(_, values)| !values.is_empty())
            {
                self.record(measure, kind, percentile(values, 50));
            }
        }
    }

    pub fn median(&self, measure: &str, kind: Kind) -> f64 {
        percentile(
            &self.0.iter().find(|(name, _)| name == measure).unwrap().1[kind as usize],
            50,
        )
    }

    pub fn table(&self) -> String {
        let mut table = format!(
            "| Median (least–most) | {} |\n|---|---|---|---|---|\n",
            KINDS.map(Kind::name).join(" | ")
        );
        for (name, columns) in &self.0 {
            let cell = |values: &Vec<f64>| match values.as_slice() {
                [] => String::new(),
                _ => {
                    let [median, least, most] =
                        [50, 0, 100].map(|percent| short(percentile(values, percent)));
                    format!("{median} ({least}–{most})")
                }
            };
            writeln!(
                table,
                "| {name} | {} |",
                columns.each_ref().map(cell).join(" | ")
            )
            .unwrap();
        }
        table
    }

    /// One group of bars for each measure, each on its own scale from zero.
    pub fn chart(&self, measures: &[&str]) -> String {
        const GROUP: usize = 126;
        let mut svg = format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{}" font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="#fff"/>"##,
            measures.len() * GROUP + 8
        );
        for (group, measure) in measures.iter().enumerate() {
            let medians = KINDS.map(|kind| self.median(measure, kind));
            write!(
                svg,
                "\n<text x=\"12\" y=\"{}\" font-weight=\"bold\">{measure}</text>",
                group * GROUP + 24
            )
            .unwrap();
            for (row, (kind, median)) in KINDS.into_iter().zip(medians).enumerate() {
                let (y, width) = (
                    group * GROUP + 34 + row * 22,
                    460.0 * median / percentile(&medians, 100),
                );
                let colour = if kind == Kind::Proxy {
                    "#1f6feb"
                } else {
                    "#afb8c1"
                };
                write!(
                    svg,
                    "\n<text x=\"12\" y=\"{0}\">{1}</text><rect x=\"112\" y=\"{y}\" width=\"{width:.0}\" height=\"16\" fill=\"{colour}\"/><text x=\"{2:.0}\" y=\"{0}\">{3}</text>",
                    y + 13,
                    kind.name(),
                    width + 118.0,
                    short(median)
                )
                .unwrap();
            }
        }
        svg + "\n</svg>\n"
    }
}
