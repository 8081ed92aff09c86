// Finds words in one account's notes or messages. The gateway's own search ranks all users' together.

const MAX_RESULTS = 25;
const MAX_SNIPPET = 700;
const MAX_WORDS = 32;
/** It also finds the words of scripts that have no spaces. */
const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });

/**
 * The best matches first. A word counts for more the fewer passages have it.
 * @template {{ snippet: string }} Passage
 * @param {Passage[]} passages
 * @param {unknown} query
 * @param {unknown} limit
 */
export function search(passages, query, limit) {
  const segments = [...segmenter.segment(String(query).slice(0, 4096).toLowerCase())];
  const words = new Set(segments.filter((segment) => segment.isWordLike).map(({ segment }) => segment));
  const scored = passages.map((passage) => ({ passage, text: passage.snippet.toLowerCase(), score: 0, at: 0 }));
  for (const word of [...words].slice(0, MAX_WORDS)) {
    const matches = scored.filter(({ text }) => text.includes(word));
    for (const match of matches) {
      match.score += Math.log(1 + scored.length / matches.length);
      match.at ||= match.text.indexOf(word);
    }
  }
  const best = scored.filter(({ score }) => score > 0).sort((one, other) => other.score - one.score);
  return best.slice(0, Math.min(Number(limit) || 10, MAX_RESULTS)).map(({ passage, at }) => {
    const start = Math.max(0, at - MAX_SNIPPET / 2);
    return { ...passage, snippet: passage.snippet.slice(start, start + MAX_SNIPPET) };
  });
}
