//! The comparison with the peers as an SVG chart: a bar for each case, on a logarithmic axis.

use anyhow::{Context as _, Result};
use onednn_timing::results::{Contest, Results};

use crate::report::figure;

const MARGIN: f64 = 20.0;
const ROW_HEIGHT: f64 = 20.0;
const PLOT_TOP: f64 = 100.0;
const PLOT_WIDTH: f64 = 380.0;
const RESULT_WIDTH: f64 = 160.0;

/// This width is generous for a 12-pixel sans-serif, since the viewer chooses the font.
const CHARACTER_WIDTH: f64 = 6.9;

/// The chart has a background of its own, because a page's theme need not be the system's. Blue and
/// orange stay apart for colour-blind readers.
const STYLE: &str = "\
text { font-family: system-ui, 'Segoe UI', Helvetica, Arial, sans-serif; font-size: 12px; fill: #1f2328 }
.title { font-size: 16px; font-weight: 600 } .strong { font-weight: 600 } .muted { fill: #59636e }
.card { fill: #ffffff; stroke: #d1d9e0 } .stripe { fill: #f6f8fa }
.grid { stroke: #d1d9e0 } .ink { stroke: #1f2328 } .win { fill: #54a3f5 } .loss { fill: #f0883e }
@media (prefers-color-scheme: dark) {
text { fill: #f0f6fc } .muted { fill: #9198a1 }
.card { fill: #0d1117; stroke: #3d444d } .stripe { fill: #151b23 }
.grid { stroke: #3d444d } .ink { stroke: #f0f6fc } .win { fill: #1f6feb } .loss { fill: #db6d28 }
}";

pub fn render(results: &Results) -> Result<String> {
    let summary =
        results.summary().context("a chart needs the times of a peer: run with --peers")?;
    let title =
        format!("Speed-up over the fastest peer: {:.2}× (geometric mean)", summary.geometric_mean);
    let [machine, versions] = results.setting();
    let caption =
        format!("{machine}. Bars are medians, whiskers quartiles; right of 1× we are faster.");

    let axis = Axis::spanning(&summary.rows);
    let width = (axis.left + PLOT_WIDTH + RESULT_WIDTH)
        .max(text_width(&caption).max(text_width(&versions)) + MARGIN)
        + MARGIN;
    let bottom = row_top(summary.rows.len());
    let height = bottom + MARGIN;

    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0}" height="{height}" viewBox="0 0 {width:.0} {height}" role="img">"#
        ),
        format!("<title>{title}</title>\n<style>\n{STYLE}\n</style>"),
        format!(
            r#"<rect class="card" x="0.5" y="0.5" width="{:.0}" height="{}" rx="6"/>"#,
            width - 1.0,
            height - 1.0
        ),
        text("title", "start", [MARGIN, 30.0], &title),
        text("muted", "start", [MARGIN, 50.0], &caption),
        text("muted", "start", [MARGIN, 67.0], &versions),
    ];
    let stripes = (0..summary.rows.len()).step_by(2).map(row_top);
    svg.extend(
        stripes
            .map(|top| rectangle("stripe", [MARGIN / 2.0, width - MARGIN / 2.0], top, ROW_HEIGHT)),
    );
    for tick in axis.ticks() {
        let x = axis.position(tick);
        let label = if tick < 1.0 { format!("1/{}×", tick.recip()) } else { format!("{tick}×") };
        svg.push(line(if tick == 1.0 { "ink" } else { "grid" }, [x, PLOT_TOP], [x, bottom]));
        svg.push(text("muted", "middle", [x, PLOT_TOP - 6.0], &label));
    }
    for (index, contest) in summary.rows.iter().enumerate() {
        svg.extend(row(contest, &axis, row_top(index)));
    }
    Ok(svg.join("\n") + "\n</svg>\n")
}

fn row(contest: &Contest<'_>, axis: &Axis, top: f64) -> [String; 5] {
    let Contest { case, peer, speedup } = *contest;
    let (middle, baseline, right) = (top + ROW_HEIGHT / 2.0, top + 14.0, axis.left + PLOT_WIDTH);
    let class = if speedup.median < 1.0 { "loss" } else { "win" };
    [
        text("case", "start", [MARGIN, baseline], case),
        rectangle(
            class,
            [1.0, speedup.median].map(|value| axis.position(value)),
            top + 4.0,
            ROW_HEIGHT - 8.0,
        ),
        line("ink", [axis.position(speedup.low), middle], [axis.position(speedup.high), middle]),
        text("strong", "end", [right + 54.0, baseline], &(figure(speedup.median) + "×")),
        text("muted", "start", [right + 62.0, baseline], peer),
    ]
}

/// The axis runs between two powers of 2.
struct Axis {
    left: f64,
    min_exponent: f64,
    max_exponent: f64,
}

impl Axis {
    fn spanning(rows: &[Contest<'_>]) -> Self {
        let exponents = rows.iter().map(|row| row.speedup.median.log2());
        Self {
            left: rows.iter().map(|row| text_width(row.case)).fold(0.0, f64::max) + 2.0 * MARGIN,
            min_exponent: exponents.clone().fold(-1.0, f64::min).floor(),
            max_exponent: exponents.fold(1.0, f64::max).ceil(),
        }
    }

    fn position(&self, value: f64) -> f64 {
        let share = (value.log2() - self.min_exponent) / (self.max_exponent - self.min_exponent);
        self.left + PLOT_WIDTH * share.clamp(0.0, 1.0)
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        let step = ((self.max_exponent - self.min_exponent) / 8.0).ceil() as i32;
        let exponents = self.min_exponent as i32..=self.max_exponent as i32;
        exponents.filter(move |exponent| exponent % step == 0).map(|exponent| 2_f64.powi(exponent))
    }
}

fn row_top(index: usize) -> f64 {
    PLOT_TOP + index as f64 * ROW_HEIGHT
}

fn text_width(content: &str) -> f64 {
    (content.chars().count() as f64 * CHARACTER_WIDTH).ceil()
}

fn text(class: &str, anchor: &str, [x, y]: [f64; 2], content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!(r#"<text class="{class}" text-anchor="{anchor}" x="{x:.1}" y="{y}">{content}</text>"#)
}

fn line(class: &str, [x1, y1]: [f64; 2], [x2, y2]: [f64; 2]) -> String {
    format!(r#"<line class="{class}" x1="{x1:.1}" y1="{y1}" x2="{x2:.1}" y2="{y2}"/>"#)
}

fn rectangle(class: &str, [from, to]: [f64; 2], y: f64, height: f64) -> String {
    let (x, width) = (from.min(to), (to - from).abs());
    format!(r#"<rect class="{class}" x="{x:.1}" y="{y}" width="{width:.1}" height="{height}"/>"#)
}
