//! Rasterizes SVG to PNG.

use std::sync::{Arc, OnceLock};

use resvg::tiny_skia::{Pixmap, Transform};
use resvg::usvg::{self, FontData, FontKey, FontResolver, FontdbResolver, fontdb};

use super::figure::{Error, Image};

/// Pixels per SVG unit, sufficient for high-density screens and print.
const SCALE: f32 = 2.0;

pub fn render_png(svg: &str) -> Result<Image, Error> {
    let fonts = Fonts::new();
    let resolvers = usvg::Resolvers { font: &fonts, ..Default::default() };
    let tree = usvg::Tree::from_str(svg, &Default::default(), &resolvers)
        .map_err(|error| Error(error.to_string()))?;
    let [width, height] = [tree.size().width(), tree.size().height()].map(|side| side * SCALE);
    let mut pixmap =
        Pixmap::new(width as u32, height as u32).ok_or_else(|| Error("it has no area".into()))?;
    let scale = Transform::from_scale(SCALE, SCALE);
    resvg::render(&tree, scale, &mut pixmap.as_mut());
    Ok(Image {
        bytes: (pixmap.encode_png()).map_err(|error| Error(error.to_string()))?,
        note: fonts.missing.get().map(|character| {
            format!(
                "No installed font has the character \"{character}\", so the PNG shows a box for it. \
                 Install a font that has it (Noto Sans CJK for Chinese, Japanese and Korean), or use \
                 an .svg file."
            )
        }),
    })
}

/// A built-in font, so that a machine with none still gets text. The system's fonts are searched
/// only when a character is missing from it.
struct Fonts {
    /// The built-in font first, then the system's. Filled on first use.
    all: FontdbResolver,
    missing: OnceLock<char>,
}

impl Fonts {
    /// The key that [`FontdbResolver`] gives its first face.
    const BUILT_IN: FontKey = FontKey(0);

    fn new() -> Self {
        let all = FontdbResolver::new(|| {
            let mut database = fontdb::Database::new();
            database.load_font_source(fontdb::Source::Binary(Arc::new(dejavu::sans::regular())));
            database.load_system_fonts();
            database
        });
        let missing = OnceLock::new();
        Self { all, missing }
    }
}

impl FontResolver for Fonts {
    fn select_font(&self, _: &usvg::Font) -> Option<FontKey> {
        Some(Self::BUILT_IN)
    }

    fn select_fallback(
        &self,
        character: char,
        font: &usvg::Font,
        used: &[FontKey],
    ) -> Option<FontKey> {
        let fallback = self.all.select_fallback(character, font, used);
        if fallback.is_none() {
            self.missing.get_or_init(|| character);
        }
        fallback
    }

    fn load(&self, key: FontKey) -> Option<FontData> {
        if key == Self::BUILT_IN {
            Some(FontData::new(dejavu::sans::regular(), 0))
        } else {
            self.all.load(key)
        }
    }
}
