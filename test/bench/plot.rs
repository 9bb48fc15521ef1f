//! Time and memory against the fleet's size.

use super::scale::Point;

const WIDTH: f64 = 220.0;
const HEIGHT: f64 = 150.0;

type Panel = (&'static str, fn(&Point) -> f64);

const PANELS: [Panel; 3] = [
    ("CPU seconds to provision", |point| point.provision_cpu_seconds),
    ("CPU seconds to restart", |point| point.restart_cpu_seconds),
    ("peak MiB resident", |point| point.peak_mib),
];

pub fn svg(points: &[Point]) -> String {
    let panels: String = PANELS.iter().zip(0..).map(|(each, index)| panel(each, 30 + 280 * index, points)).collect();
    let frame = r#"xmlns="http://www.w3.org/2000/svg" width="850" height="240" font-family="sans-serif" font-size="12" text-anchor="middle""#;
    format!("<svg {frame}>\n<rect width=\"850\" height=\"240\" fill=\"white\"/>\n{panels}</svg>\n")
}

fn panel((title, value): &Panel, left: u32, points: &[Point]) -> String {
    let largest = |of: &dyn Fn(&Point) -> f64| points.iter().map(of).fold(0.0, f64::max);
    let (most, highest) = (largest(&|point| point.machines as f64), largest(value));
    let (mut line, mut marks) = (String::new(), String::new());
    for point in points {
        let (x, y) =
            ((WIDTH * point.machines as f64 / most).round(), (HEIGHT * (1.0 - value(point) / highest)).round());
        line += &format!("{x},{y} ");
        marks +=
            &format!(r#"<circle cx="{x}" cy="{y}" r="3"/><text x="{x}" y="{}">{:.1}</text>"#, y - 8.0, value(point));
        marks += &format!(r#"<text x="{x}" y="165">{}</text>"#, point.machines);
    }
    format!(
        r#"<g transform="translate({left} 45)"><text x="110" y="-28" font-weight="bold">{title}</text>
<path d="M0 0V{HEIGHT}H{WIDTH}" fill="none" stroke="gray"/><polyline points="{line}" fill="none" stroke="steelblue" stroke-width="2"/>
{marks}<text x="110" y="184">machines, on model hosts</text></g>
"#
    )
}
