// The replacements that remove reserved tags from all that the model reads. The gateway applies them
// synchronously, so they cannot ask the proxy; they are built from its tables instead.
//
// Each takes linear time. Two repeated parts that stand side by side never match the same character,
// and a search for an element's end stops where the next element of its kind starts.

import { fields, invisible as invisibleCharacters, lookAlikes, names, ticket } from "./generated.js";

const raw = String.raw;

/** @param {string[]} alternatives */
const anyOf = (...alternatives) => `(?:${alternatives.join("|")})`;

/** The gateway quotes names, history and tool results as JSON, up to three times over. */
const backslashes = raw`\\{1,4}`;
const ampersand = "&(?:amp;)*";

/**
 * An ASCII character, anything that looks like it, or its numeric entity.
 * @param {string} character
 */
function glyph(character) {
  const codes = [...new Set([character, character.toUpperCase()])].map((spelling) => spelling.charCodeAt(0));
  const hex = codes.map((code) => code.toString(16)).flatMap((digits) => [digits, digits.toUpperCase()]);
  const entity = `${ampersand}#${anyOf(`0*${anyOf(codes.join("|"))}`, `[xX]0*${anyOf(...new Set(hex))}`)};?`;
  return anyOf(`[${lookAlikes[character]}]`, entity);
}

const escapedControl = `${backslashes}${anyOf("b", "u00[01][0-9a-f]", "ud[89a-f][0-9a-f]{2}")}`;
const invisible = anyOf(raw`[${invisibleCharacters}\p{Surrogate}]`, escapedControl);
const space = anyOf(`[${lookAlikes[" "]}]`, `${backslashes}[nrtf]`);
const blank = `${anyOf(space, invisible)}*`;
const dashes = `${anyOf(glyph("-"), space, invisible)}*`;
const slash = `(?:${backslashes})?${glyph("/")}`;
const lessThan = anyOf(glyph("<"), `${ampersand}(?:lt|LT);?`, `${backslashes}u003[cC]`);
const greaterThan = anyOf(glyph(">"), `${ampersand}(?:gt|GT);?`, `${backslashes}u003[eE]`);

/** Between the words of a reserved name. */
const dash = `${blank}${glyph("-")}${dashes}`;
/** Between the words of a name that may be an imitation. */
const anySeparator = `${anyOf(`[${[..."-_.:/|+~"].map((mark) => lookAlikes[mark]).join("")}]`, space, invisible)}+`;

/**
 * A name in any disguise, but not the start of a longer one.
 * @param {string} name
 * @param {string} separator
 */
function spelled(name, separator) {
  const words = name.split(/[-_:]/).map((word) => [...word].map(glyph).join(`${invisible}*`));
  return `${words.join(separator)}(?![-_.@]?[A-Za-z0-9])`;
}

const quote = `(?:${backslashes})?["']`;
const bareCharacter = raw`(?!${space}|${invisible}|${greaterThan})[^"'<>/\\]`;
/** It gives nothing back, since what follows a comment's last value may start with dashes too. */
const bareValue = `${bareCharacter}(?:${invisible}*${bareCharacter}){0,255}(?!${invisible}*${bareCharacter})`;
const value = anyOf(raw`${quote}[^"'<>\\]{0,128}${quote}`, bareValue);
const attributes = raw`(?:${space}+[\w:]{1,32}(?: ?= ?${value})?){0,8}`;

/**
 * The forms of the tag with this name.
 * @param {string} name As `spelled` gives it.
 */
function tag(name) {
  const start = `${lessThan}${blank}(?:${slash}${blank})?${name}`;
  return {
    opening: `${lessThan}${blank}${name}${attributes}${blank}${greaterThan}`,
    /** As little as possible, and no tag of the same name. */
    content: `(?:(?!${start})[^])*?`,
    closing: `${lessThan}${blank}${slash}${blank}${name}${blank}${greaterThan}`,
    /** A tag that is never finished ends with its name. */
    any: `${start}(?:${attributes}${blank}(?:${slash}${blank})?${greaterThan})?`,
  };
}

const elementNames = [names.block, names.segment];
const reserved = elementNames.map((name) => tag(spelled(name, dash)));
const provenance = spelled(names.provenance, anySeparator);
const commentStart = `${lessThan}${blank}(?:${glyph("!")}${dashes})?${provenance}`;
const comment = `${commentStart}(?:${attributes}${dashes}${greaterThan})?`;

const elements = reserved.map(({ opening, content, closing }) => `${opening}${content}${closing}`);
const tags = [...reserved.map(({ any }) => any), comment];
const mentions = reserved.map(({ any }) => `(?<=\`)${any}(?=\`)`);

/** The last letter of an escape, as in `\n`, belongs to no word. */
const outsideWord = anyOf("(?<![A-Za-z0-9])", raw`(?<=\\[nrtf]|${escapedControl})`);

/**
 * The same number of backticks stands on each side. Backticks that follow a word end a code span.
 * @param {string} pattern
 */
const aloneInCodeSpan = (pattern) =>
  `(?<=${outsideWord}(?<!\`)(?<fence>\`{1,8})(?<gap> ?))${pattern}\\k<gap>\\k<fence>(?!\`)`;

/** As little as possible, and none of the code around a type such as `Vec<user_context>`. */
const beforeCode = `(?:(?!${lessThan}|${greaterThan})[^(){};,&])*?`;

// With another separator, as in `user_context`, a tag is somebody else's unless it holds what ours does.
const field = anyOf(...fields.map((name) => spelled(name, anySeparator)));
const ourContent = anyOf(`${outsideWord}${field}${blank}${anyOf(glyph(":"), glyph("="))}`, commentStart);
const imitations = elementNames.flatMap((name) => {
  const { opening, content, closing } = tag(raw`${spelled(name, anySeparator)}(?<!User\.Context|::\w{7})`);
  const notMentioned = `(?=${lessThan})(?!${aloneInCodeSpan(opening)})`;
  return [
    `${notMentioned}${opening}(?=${content}${ourContent})${content}${closing}`,
    `${notMentioned}${outsideWord}(?<!::)${opening}(?=${content}${ourContent})`,
    `${notMentioned}${opening}(?=${beforeCode}${ourContent})`,
  ];
});

/** Unicode's tag characters mirror ASCII. People cannot see them, but some models read them. */
const inTagCharacters = (/** @type {string} */ text) =>
  String.fromCodePoint(...[...text].map((character) => 0xe0000 + character.charCodeAt(0)));
const unseen = raw`${anyOf(...Object.values(names).map(inTagCharacters))}[\u{e0020}-\u{e007e}]*`;

/** @param {string} pattern */
const compiled = (pattern) => new RegExp(pattern, "gu");

/** In order. A pattern is repeated for what is nested, and for what a removal brought together. */
const removed = [...mentions, ...elements, ...elements, ...imitations, ...tags, ...tags].map(compiled);
/** What is still there leaves a mark, so that its removal cannot build another tag. */
const marked = [...imitations, ...tags].map(compiled);

/** One search that nearly every text fails, which spares it all the others. */
const anyName = anyOf(...Object.values(names).map((name) => spelled(name, anySeparator)));
const anyTag = compiled(`${lessThan}${blank}(?:${anyOf(slash, glyph("!"))}${dashes})?${anyName}`);

/** @param {string} text */
function withoutTags(text) {
  if (text.search(anyTag) === -1) return text;
  for (const pattern of removed) text = text.replace(pattern, "");
  for (const pattern of marked) text = text.replace(pattern, "□");
  return text;
}

export const replacements = [
  // A ticket goes with the space before it, however short the gateway has cut it.
  { from: compiled(raw` ?${ticket.opening}[\w-]*(?:${ticket.closing})?`), to: "" },
  { from: compiled(unseen), to: "" },
  // The gateway's types ask for a string, but it hands `to` to `String.replace` as it is.
  { from: /.+/s, to: /** @type {string} */ (/** @type {unknown} */ (withoutTags)) },
];
