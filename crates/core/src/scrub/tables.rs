//! The characters that can disguise a tag. Other look-alikes come from Unicode's own data, in
//! [`glyphs`](super::glyphs).

/// What passes for `<`. The first is `<` itself.
pub const OPENING: &str = "<＜﹤‹«\u{2329}\u{3008}《⟨⟪❮❬❰˂˱ᐸᚲ≺≪≮⋖⧼⦑𝈶";
/// What passes for `>`.
pub const CLOSING: &str = ">＞﹥›»\u{232a}\u{3009}》⟩⟫❯❭❱˃˲ᐳ≻≫≯⋗⧽⦒𝈷𖼿";
/// What passes for `-`.
pub const DASHES: &str = "\u{ad}‐‑‒–—―⁃−﹘﹣－֊־᐀᠆⸗⸚⸺⸻⹀〜〰゠ーｰ一─━╌⎯➖˗";
/// What passes for `.`.
pub const DOTS: &str = "·・•‧∙⋅";
/// What may stand between the letters of a name.
pub const SEPARATORS: &[u8] = b" -_.:/\\|+~";

/// Small capitals and others that Unicode's confusables leave out, with the letters they pass for.
pub const MORE_LETTERS: [(&str, u8); 25] = [
    ("ᴀ", b'a'),
    ("ʙ", b'b'),
    ("ᴄ", b'c'),
    ("ᴅ", b'd'),
    ("ᴇεєɛ", b'e'),
    ("ꜰ", b'f'),
    ("ɢ", b'g'),
    ("ʜ", b'h'),
    ("ɪ", b'i'),
    ("ᴊ", b'j'),
    ("ᴋ", b'k'),
    ("ʟ", b'l'),
    ("ᴍм", b'm'),
    ("ɴпηŋ", b'n'),
    ("ᴏø", b'o'),
    ("ᴘ", b'p'),
    ("ꞯ", b'q'),
    ("ʀ", b'r'),
    ("ꜱ", b's'),
    ("ᴛтτŧ", b't'),
    ("ᴜμµ", b'u'),
    ("ᴠ", b'v'),
    ("ᴡ", b'w'),
    ("χ", b'x'),
    ("ʏ", b'y'),
];

/// Unicode's default-ignorable characters, and what a lone surrogate or a bad byte decodes to.
pub fn is_invisible(letter: char) -> bool {
    matches!(letter,
        '\u{34f}' | '\u{600}'..='\u{605}' | '\u{61c}' | '\u{115f}' | '\u{1160}'
        | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}'
        | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}'
        | '\u{feff}' | '\u{ffa0}' | '\u{fff0}'..='\u{ffff}' | '\u{1bca0}'..='\u{1bca3}'
        | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}
