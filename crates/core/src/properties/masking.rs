//! What holds of the masks.

use crate::block::pii;
use crate::cost;

/// Masking looks at a text a bounded number of times, and cannot make it much longer.
///
/// The bound is for text that is all short groups of digits. Each may start a phone number, which
/// costs 8 to find its groups, 36 to try their eight ends and 22 to read its name. The passes cost 12.
pub fn masking(text: &str) {
    let masked = cost::assert_linear(text.len(), 80, || pii::mask(text));
    assert!(masked.len() <= 2 * text.len());
    let name = pii::Name::new("Ab 李明");
    cost::assert_linear(text.len(), 16, || name.mask(text));
}
