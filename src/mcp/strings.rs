//! Finds the end of a JSON string, a block of bytes at a time. Most of a large message is strings.

use wide::u8x16;

const BLOCK: usize = 32;
const ODD_BITS: u32 = 0xAAAA_AAAA;

/// What stands between a string's quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    /// Only characters that stand for themselves.
    Literal,
    /// Also `\"`, `\\`, `\n`, `\r` or `\t`, which are always valid.
    Escaped,
    /// Also other escapes or control characters, which may not be.
    Unusual,
}

/// `bytes` begin after a string's opening quote. Returns where its closing quote is.
pub fn closing_quote(bytes: &[u8]) -> Option<(usize, Content)> {
    let (blocks, rest) = bytes.as_chunks::<BLOCK>();
    let mut scan = Scan { content: Content::Literal, next_is_escaped: false };
    for (index, block) in blocks.iter().enumerate() {
        if let Some(offset) = scan.block(block) {
            return Some((index * BLOCK + offset, scan.content));
        }
    }
    let mut last = [b' '; BLOCK];
    last[..rest.len()].copy_from_slice(rest);
    Some((blocks.len() * BLOCK + scan.block(&last)?, scan.content))
}

struct Scan {
    content: Content,
    next_is_escaped: bool,
}

impl Scan {
    /// Each mask has one bit for each byte, the lowest for the first.
    #[inline(always)]
    fn block(&mut self, block: &[u8; BLOCK]) -> Option<usize> {
        let is = |bytes: u8x16, byte| bytes.simd_eq(u8x16::splat(byte));
        let quotes = mask(block, |bytes| is(bytes, b'"'));
        let backslashes = mask(block, |bytes| is(bytes, b'\\'));
        let mut unusual = mask(block, |bytes| is(bytes & u8x16::splat(0xE0), 0));
        let mut escaped = 0;
        if backslashes != 0 || self.next_is_escaped {
            escaped = self.escaped_by(backslashes);
            let letters = mask(block, |bytes| is(bytes, b'n') | is(bytes, b'r') | is(bytes, b't'));
            unusual |= escaped & !(quotes | backslashes | letters);
        }
        let closing = quotes & !escaped;
        let inside = closing.wrapping_sub(1) & !closing;
        let content = match (unusual & inside, escaped & inside) {
            (0, 0) => Content::Literal,
            (0, _) => Content::Escaped,
            _ => Content::Unusual,
        };
        self.content = self.content.max(content);
        (closing != 0).then(|| closing.trailing_zeros() as usize)
    }

    /// In a run of backslashes every other one escapes the byte after it. The subtraction borrows
    /// along each run, and so sets the pattern by where the run begins (as simdjson does).
    fn escaped_by(&mut self, backslashes: u32) -> u32 {
        let first = u32::from(self.next_is_escaped);
        let candidates = backslashes & !first;
        let runs = (candidates << 1 | ODD_BITS).wrapping_sub(candidates) ^ ODD_BITS;
        self.next_is_escaped = (runs & backslashes) >> (BLOCK - 1) != 0;
        runs ^ (backslashes | first)
    }
}

#[inline(always)]
fn mask(block: &[u8; BLOCK], test: impl Fn(u8x16) -> u8x16) -> u32 {
    let halves = block.as_chunks().0.iter().rev();
    halves.fold(0, |mask, half| mask << 16 | test(u8x16::from_array(*half)).to_bitmask())
}
