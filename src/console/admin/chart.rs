//! Bar charts, as numbers for a template to draw. Each bar has a solid part and a faint one.

pub struct Chart {
    pub title: &'static str,
    /// What the solid and the faint part stand for.
    pub legend: [&'static str; 2],
    /// The labels of the top and the middle of the scale.
    pub scale: [String; 2],
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub position: usize,
    /// In hundredths of the chart's height: of the solid part, and of the whole.
    pub heights: [f64; 2],
    pub label: String,
}

impl Bar {
    pub fn is_empty(&self) -> bool {
        self.heights[1] == 0.0
    }
}

impl Chart {
    /// Each point is a label, and the value of the solid part and of the whole.
    pub fn new(
        title: &'static str,
        legend: [&'static str; 2],
        points: Vec<(String, [f64; 2])>,
        show: impl Fn(f64) -> String,
    ) -> Self {
        let highest = points.iter().map(|(_, [_, whole])| *whole).fold(1.0, f64::max);
        let magnitude = 10_f64.powf(highest.log10().floor());
        let round = [2.0, 4.0, 6.0, 8.0, 10.0].map(|step| step * magnitude);
        let top = round.into_iter().find(|top| *top >= highest).unwrap_or(highest);
        // However little there was, it must not look like nothing.
        let height =
            |value: f64| if value > 0.0 { (value / top * 100.0).max(1.5).round() } else { 0.0 };
        let bars = points.into_iter().enumerate().map(|(position, (label, values))| Bar {
            position,
            heights: values.map(height),
            label,
        });
        Self { title, legend, scale: [top, top / 2.0].map(show), bars: bars.collect() }
    }
}
