// Draws tokens: as colours on the text that they cover, or one by one above their ids.

import { element } from "./common.js";
import { describes } from "./card.js";

const HUES = 5;
const graphemes = new Intl.Segmenter();
// Line ends, and characters that have no shape. Joiners and tags are left alone, since emoji and Persian need them.
const INVISIBLE = /((?![\t\u200c\u200d\u{e0020}-\u{e007f}])[\p{Cc}\p{Cf}\p{Cs}\u2028\u2029])/u;

/**
 * Cuts an answer's text into runs, each with its `start` and `end` in the text, its tokens from `first` to `last`
 * (exclusive) and its `hue`. Most runs have one token. Tokens that divide what a reader sees as one character, such as a
 * joined emoji, share a run, so that it is drawn whole. Text that no token covers has a run with none.
 */
export function runsOf({ text, spans }) {
  // The server counts characters, and JavaScript counts UTF-16 units.
  const units = [0];
  for (const character of text) units.push(units.at(-1) + character.length);
  const clusters = graphemes.segment(text);
  const endOfCluster = (end) => {
    // No character below U+0300 joins another, and asking the segmenter is slow.
    if (end === 0 || end === text.length || Math.max(text.charCodeAt(end - 1), text.charCodeAt(end)) < 0x300) return end;
    const { index, segment } = clusters.containing(end - 1);
    return index + segment.length;
  };

  const runs = [];
  let drawn = 0;
  spans.forEach(([startCharacter, endCharacter], index) => {
    const start = units[startCharacter];
    const end = Math.max(endOfCluster(units[endCharacter]), drawn);
    if (start < drawn) {
      Object.assign(runs.at(-1), { end, last: index + 1 });
    } else {
      if (start > drawn) runs.push({ start: drawn, end: start, first: index, last: index });
      runs.push({ start, end, first: index, last: index + 1 });
    }
    drawn = end;
  });
  if (drawn < text.length) runs.push({ start: drawn, end: text.length, first: spans.length, last: spans.length });
  const coloured = runs.filter((run) => run.last > run.first && run.end > run.start);
  coloured.forEach((run, index) => (run.hue = `hue-${index % HUES}`));
  return runs;
}

/** A run as an inline element with no box of its own, so that Arabic letters still join across two tokens. */
export function drawRun(answer, run, model) {
  const text = answer.text.slice(run.start, run.end);
  const ids = answer.ids.slice(run.first, run.last);
  if (ids.length === 0) return element("span", "uncovered", ...visible(text));

  const drawn = text
    ? element("span", `run ${run.hue}`, ...visible(text))
    : element("span", `run added ${run.hue ?? ""}`, ids.map((id) => answer.pieces[id]).join(""));
  if (ids.length > 1) {
    drawn.classList.add("divided");
    drawn.style.setProperty("--parts", ids.length);
  }
  if (answer.special.includes(ids[0])) drawn.classList.add("special");
  if (isUnknown(answer, run)) drawn.classList.add("unknown");
  return describes(drawn, { model, ids, text });
}

/** Whether a run's text is lost to the unknown token. That token's own spelling is not. */
export function isUnknown({ text, ids, pieces, unknown }, { start, end, first, last }) {
  return start < end && ids.slice(first, last).includes(unknown) && text.slice(start, end) !== pieces[unknown];
}

function visible(text) {
  return text.split(INVISIBLE).map((part, index) => {
    if (index % 2 === 0) return part;
    if (part === "\n") return element("span", "line-end", part);
    return element("span", "escape", `U+${part.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`);
  });
}

/** A token's text above its id. */
export function drawToken(piece, id, model) {
  const drawn = element("span", "token", element("bdi", "", piece), element("small", "", String(id)));
  return describes(drawn, { model, ids: [id] });
}
