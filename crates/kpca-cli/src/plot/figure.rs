//! A rendered figure and its file formats.

use std::path::Path;

use super::canvas::{Anchor, Canvas, Font, Rect};
use super::legend::Legend;
use super::palette::FOREGROUND;
use super::panel::{LINE_HEIGHT, SMALL_FONT};
use super::{raster, text};

const TITLE_FONT: Font = Font { size: 17.0, color: FOREGROUND };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Svg,
    Png,
}

impl Format {
    /// Returns the format for the extension of `path`.
    pub fn from_path(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "svg" => Some(Self::Svg),
            "png" => Some(Self::Png),
            _ => None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the plot could not be drawn as PNG ({0}). Use an .svg file instead.")]
pub struct Error(pub(super) String);

/// The contents of an image file.
pub struct Image {
    pub bytes: Vec<u8>,
    /// A warning if no installed font has one of the characters.
    pub note: Option<String>,
}

pub struct Figure {
    svg: String,
}

impl Figure {
    /// Lays out the title, the subtitle, a plot area of `size` pixels that `draw` fills, and the
    /// legend to its right.
    pub(super) fn compose(
        title: &str,
        subtitle: &str,
        legend: &Legend,
        size: (f64, f64),
        draw: impl FnOnce(&mut Canvas, Rect),
    ) -> Self {
        let top = if subtitle.is_empty() { 2.3 } else { 3.2 } * LINE_HEIGHT;
        let area = Rect::new((LINE_HEIGHT / 2.0, top), size.0, size.1);
        let legend_width = if legend.is_empty() { 0.0 } else { legend.width() + LINE_HEIGHT };
        let width = area.right + legend_width + LINE_HEIGHT;
        let mut canvas = Canvas::new(width, area.bottom + LINE_HEIGHT / 2.0, title);
        for (line, font, y) in
            [(title, TITLE_FONT, 1.2 * LINE_HEIGHT), (subtitle, SMALL_FONT, 2.3 * LINE_HEIGHT)]
        {
            let line =
                text::truncate(line, text::estimate_capacity(width - LINE_HEIGHT, font.size));
            canvas.draw_text((LINE_HEIGHT, y), &line, font, Anchor::Start);
        }
        draw(&mut canvas, area);
        if !legend.is_empty() {
            legend.draw(&mut canvas, (area.right + LINE_HEIGHT, area.top));
        }
        let svg = canvas.finish();
        Self { svg }
    }

    pub fn encode(&self, format: Format) -> Result<Image, Error> {
        match format {
            Format::Svg => Ok(Image { bytes: self.svg.clone().into_bytes(), note: None }),
            Format::Png => raster::render_png(&self.svg),
        }
    }
}
